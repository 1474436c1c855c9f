package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/apogee-mq/apogee/bench/internal/load"
	"github.com/apogee-mq/apogee/bench/internal/produce"
	"github.com/apogee-mq/apogee/bench/internal/report"
	"github.com/apogee-mq/apogee/client"
	"github.com/apogee-mq/apogee/test/testbed"
)

// An outlet is a topic or a stream that real clients send to, and a count of what it owes them.
type outlet struct {
	server *testbed.Process
	// open returns the product's usual client: nats.go on JetStream, and else Apogee's.
	open        opener
	verifyCount func(ctx context.Context, acked int64) error
	acked       int64
}

type opener func() (produce.Client, error)

func (c cluster) clientConfig() client.Config {
	return client.Config{NameServers: []string{c.nameServer.Addr()}, Logger: slog.New(slog.DiscardHandler)}
}

func (s *site) startTopicOutlet(ctx context.Context, config testbed.Config) (*outlet, error) {
	c, err := s.startCluster(ctx, config)
	if err != nil {
		return nil, err
	}
	open := func() (produce.Client, error) { return produce.Apogee(c.clientConfig(), s.topicName) }
	return &outlet{server: c.broker, open: open, verifyCount: c.topic.VerifyCount}, nil
}

// use lends a client that has connected. Each run opens its own, since the server
// is frozen in between.
func (o *outlet) use(ctx context.Context, open opener, work func(produce.Client) error) error {
	c, err := open()
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.Send(ctx, produce.Body(0)); err != nil {
		return err
	}
	o.acked++
	return work(c)
}

func (o *outlet) rate(ctx context.Context, open opener, loop produce.Loop, d time.Duration) (rate report.Reading, err error) {
	err = o.use(ctx, open, func(c produce.Client) (err error) {
		rate, err = meter(o.server, func() (load.Tally, error) {
			sent, err := loop(ctx, c, d)
			o.acked += int64(sent)
			return load.Tally{Messages: sent}, err
		})
		return err
	})
	return rate, err
}

func (o *outlet) verify(ctx context.Context) error { return o.verifyCount(ctx, o.acked) }
