package main

import (
	"context"
	"time"

	"github.com/apogee-mq/apogee/bench/internal/host"
	"github.com/apogee-mq/apogee/bench/internal/load"
	"github.com/apogee-mq/apogee/bench/internal/report"
)

var connectionGrowth = tenfold("connections", 1000, "connections", feed(load.Crowd{}),
	trend{title: "Broker CPU per message to a parked pull", unit: "µs", flat: true},
	trend{title: "Anonymous memory per connection", unit: "KiB", flat: true})

var groupGrowth = tenfold("groups", 100, "groups", feed(load.Crowd{Members: true}),
	trend{title: "Broker CPU per message, with heartbeats and commits", unit: "µs", flat: true})

// feed gives each consumer a connection and a queue. Unless they are members, a second
// figure has the memory that their connecting added, read before any message is sent.
func feed(crowd load.Crowd) sizedSetUp {
	return func(ctx context.Context, s *site, consumers int) (trial, error) {
		consumers = s.scaled(consumers)
		c, err := s.startWithQueues(ctx, consumers)
		if err != nil {
			return trial{}, err
		}
		before, err := host.AnonymousMiB(c.broker.PID())
		if err != nil {
			return trial{}, err
		}
		audience, err := c.topic.Gather(ctx, crowd)
		if err != nil {
			return trial{}, err
		}
		s.stopClient = audience.Close
		after, err := host.AnonymousMiB(c.broker.PID())
		run := func(ctx context.Context, d time.Duration) ([]report.Reading, error) {
			rate, err := meter(c.broker, func() (load.Tally, error) { return audience.Feed(ctx, d, 0) })
			if crowd.Members {
				return []report.Reading{cpuOf(rate)}, err
			}
			return []report.Reading{cpuOf(rate), {Value: (after - before) * 1024 / float64(consumers)}}, err
		}
		return trial{run, c.topic.Verify}, err
	}
}
