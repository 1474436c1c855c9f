package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/apogee-mq/apogee/bench/internal/host"
	"github.com/apogee-mq/apogee/bench/internal/report"
)

const (
	// messagesPerGiB allows for what a record holds beside its 1 KiB body.
	messagesPerGiB = gib / 1200
	// fillStep is how many messages are sent between readings of the memory.
	fillStep = 50_000
)

var backlogGrowth = tenfold("backlog", 2, "GiB of backlog", fillBacklog,
	trend{title: "Anonymous memory, most while filling", unit: "MiB", flat: true},
	trend{title: "From `kill -9` to next send", unit: "ms", target: report.Target{Under: 2000}},
	trend{title: "Send at 1,000 a second, p99", unit: "ms"},
	trend{title: "That p99 beside a reader of cold data, over alone", unit: "times", target: report.Target{Under: 2}})

func fillBacklog(ctx context.Context, s *site, gibs int) (trial, error) {
	c, err := s.startCluster(ctx, nil)
	var most float64
	for left := s.scaled(gibs * messagesPerGiB); left > 0 && err == nil; left -= fillStep {
		var memory float64
		if _, err = c.topic.SendCount(ctx, pipelined, min(left, fillStep)); err == nil {
			memory, err = host.AnonymousMiB(c.broker.PID())
		}
		most = max(most, memory)
	}
	run := func(ctx context.Context, d time.Duration) ([]report.Reading, error) {
		restart, err := c.crashCold(ctx, s.scaled(fillStep))
		if err != nil {
			return nil, err
		}
		alone, err := c.sendDelay(ctx, d)
		if err != nil {
			return nil, err
		}
		beside, err := c.sendDelayBesideColdReader(ctx, d)
		beside.Value /= alone.Value
		return []report.Reading{{Value: most}, restart, alone, beside}, err
	}
	return trial{run, c.topic.Verify}, err
}

// crashCold kills a broker that has only its latest messages in the page cache, straight
// after the last acknowledgement.
func (c cluster) crashCold(ctx context.Context, messages int) (report.Reading, error) {
	err := host.Evict(c.broker.StoreDir())
	if err == nil {
		_, err = c.topic.SendCount(ctx, pipelined, messages)
	}
	if err != nil {
		return report.Reading{}, err
	}
	return timeToSend(ctx, c.broker, c.topic)
}

// sendDelay returns the p99 from a send to its acknowledgement.
func (c cluster) sendDelay(ctx context.Context, d time.Duration) (report.Reading, error) {
	delays, tally, err := c.topic.SendSteadily(ctx, time.Millisecond, d)
	return report.Reading{Value: milliseconds(report.Percentile(delays, 99)), Refused: tally.Refused}, err
}

func (c cluster) sendDelayBesideColdReader(ctx context.Context, d time.Duration) (report.Reading, error) {
	if err := host.Evict(c.broker.StoreDir()); err != nil {
		return report.Reading{}, err
	}
	reading, stop := context.WithCancel(ctx)
	defer stop()
	failure := make(chan error, 1)
	go func() { failure <- c.readCold(reading) }()
	p99, err := c.sendDelay(ctx, d)
	stop()
	return p99, errors.Join(err, <-failure)
}

// readCold reads the backlog until ctx ends, evicting it whenever it has caught up.
func (c cluster) readCold(ctx context.Context) error {
	for began, read := time.Now(), 0; ; {
		tally, err := c.topic.CatchUp(ctx)
		if read += tally.Messages; ctx.Err() != nil && read > 0 {
			log.Printf("backlog: the reader took %.0f messages a second", float64(read)/time.Since(began).Seconds())
			return nil
		}
		if err == nil {
			err = host.Evict(c.broker.StoreDir())
		}
		if err != nil {
			return err
		}
	}
}
