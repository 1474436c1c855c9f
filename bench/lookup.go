package main

import (
	"context"
	"fmt"

	"github.com/apogee-mq/apogee/bench/internal/load"
	"github.com/apogee-mq/apogee/bench/internal/report"
)

var lookupTitle = fmt.Sprintf("Look-up by unique key among 10 million messages (%d-byte bodies)", load.SmallBody)

var keyLookup = workload{
	name: "lookup",
	figures: []report.Figure{
		{Title: lookupTitle + ", p50", Unit: "ms", LowerIsBetter: true},
		{Title: lookupTitle + ", p99", Unit: "ms", LowerIsBetter: true, Target: report.Target{Under: 5}},
	},
	apogeeOnly: true,
	setUp: func(ctx context.Context, s *site) (trial, error) {
		c, err := s.startCluster(ctx, nil)
		if err != nil {
			return trial{}, err
		}
		c.topic.SetBodySize(load.SmallBody)
		_, err = c.topic.SendCount(ctx, deepPipeline, s.scaled(10_000_000))
		return c.delayTrial(c.topic.LookUpFor), err
	},
}
