package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"github.com/apogee-mq/apogee/bench/internal/load"
	"github.com/apogee-mq/apogee/bench/internal/report"
	"github.com/apogee-mq/apogee/client"
	"github.com/apogee-mq/apogee/internal/wire"
)

const (
	clientBodySize = 1024
	// stockWindow bounds the stock client's asynchronous sends, which it does not do itself.
	stockWindow = 256
	syncSenders = 64
)

var (
	clientSend     = clientSendWorkload("client-send", "asynchronous sends", report.Target{AtLeast: 300}, false)
	clientSendSync = clientSendWorkload("client-send-sync", "64 goroutines of synchronous sends", report.Target{}, true)
)

// clientFigures compare two clients that take turns on one Apogee broker.
func clientFigures(what string, rate report.Target) []report.Figure {
	return []report.Figure{
		{Title: "rocketmq-client-go, " + what, Unit: "k/s"},
		{Title: "Apogee's client, " + what, Unit: "k/s", Target: rate},
		{Title: "Apogee's client over rocketmq-client-go, " + what, Unit: "times", Target: report.Target{AtLeast: 3}},
	}
}

func compareClients(ctx context.Context, d time.Duration, theirs, ours func(context.Context, time.Duration) (report.Reading, error)) ([]report.Reading, error) {
	rlog.SetLogLevel("fatal")
	slow, err := theirs(ctx, d)
	if err != nil {
		return nil, fmt.Errorf("rocketmq-client-go: %w", err)
	}
	fast, err := ours(ctx, d)
	return []report.Reading{slow, fast, {Value: fast.Value / slow.Value}}, err
}

func (c cluster) clientConfig() client.Config {
	return client.Config{NameServers: []string{c.nameServer.Addr()}, Logger: slog.New(slog.DiscardHandler)}
}

var clientNames atomic.Int64

// newClientName keeps groups apart, and stock clients, which share state by name.
func newClientName() string { return fmt.Sprint("bench-", clientNames.Add(1)) }

// clientSends counts the results of sends to one topic.
type clientSends struct {
	cluster
	topicName string
	waits     bool // each sender waits for its answer
	noise     []byte
	acked     atomic.Int64
	failure   atomic.Pointer[error]
}

func clientSendWorkload(name, what string, rate report.Target, waits bool) workload {
	return workload{name: name, apogeeOnly: true, figures: clientFigures(what, rate), setUp: func(ctx context.Context, s *site) (trial, error) {
		c, err := s.startCluster(ctx, nil)
		sends := &clientSends{cluster: c, topicName: s.topicName, waits: waits, noise: load.Noise()}
		return trial{verify: sends.verify, run: func(ctx context.Context, d time.Duration) ([]report.Reading, error) {
			return compareClients(ctx, d, sends.theirs, sends.ours)
		}}, err
	}}
}

func (s *clientSends) note(err error) {
	if err == nil {
		s.acked.Add(1)
	} else {
		s.failure.CompareAndSwap(nil, new(err))
	}
}

// measure calls send for d, and then finish, which waits for the last answers.
func (s *clientSends) measure(d time.Duration, send func(body []byte), finish func()) (report.Reading, error) {
	before, senders := s.acked.Load(), 1
	if s.waits {
		senders = syncSenders
	}
	return meter(s.broker, func() (load.Tally, error) {
		var over atomic.Bool
		defer time.AfterFunc(d, func() { over.Store(true) }).Stop()
		var running sync.WaitGroup
		for range senders {
			running.Go(func() {
				for at := 0; !over.Load(); at = (at + clientBodySize) % (len(s.noise) - clientBodySize) {
					send(s.noise[at : at+clientBodySize])
				}
			})
		}
		running.Wait()
		finish()
		return load.Tally{Messages: int(s.acked.Load() - before)}, *cmp.Or(s.failure.Load(), new(error))
	})
}

func (s *clientSends) ours(ctx context.Context, d time.Duration) (report.Reading, error) {
	p, err := client.NewProducer(s.clientConfig(), client.ProducerOptions{})
	if err != nil {
		return report.Reading{}, err
	}
	done := func(_ client.Receipt, err error) { s.note(err) }
	return s.measure(d, func(body []byte) {
		if m := (client.Message{Topic: s.topicName, Body: body}); s.waits {
			done(p.Send(ctx, m))
		} else if err := p.SendAsync(ctx, m, done); err != nil {
			s.note(err)
		}
	}, func() { _ = p.Close() }) // each send has a callback
}

func (s *clientSends) theirs(ctx context.Context, d time.Duration) (report.Reading, error) {
	name := newClientName()
	p, err := rocketmq.NewProducer(producer.WithNameServer([]string{s.nameServer.Addr()}), producer.WithInstanceName(name), producer.WithGroupName(name))
	if err == nil {
		err = p.Start()
	}
	if err != nil {
		return report.Reading{}, err
	}
	defer p.Shutdown() //nolint:errcheck // every send has its result by then
	window := make(chan struct{}, stockWindow)
	done := func(_ context.Context, _ *primitive.SendResult, err error) {
		s.note(err)
		<-window
	}
	return s.measure(d, func(body []byte) {
		m := primitive.NewMessage(s.topicName, body)
		if s.waits {
			_, err := p.SendSync(ctx, m)
			s.note(err)
			return
		}
		window <- struct{}{}
		if err := p.SendAsync(ctx, done, m); err != nil {
			done(ctx, nil, err)
		}
	}, func() {
		for range stockWindow {
			window <- struct{}{}
		}
	})
}

// verify checks that the queues hold as many messages as were acknowledged.
func (s *clientSends) verify(ctx context.Context) error {
	var stored int64
	for queue := range topicQueues {
		resp, err := s.broker.Call(ctx, wire.NewRequest(wire.MaxOffset, "topic", s.topicName, "queueId", strconv.Itoa(queue)))
		if err != nil {
			return err
		}
		args := resp.Args()
		stored += args.Int64("offset")
	}
	if stored != s.acked.Load() {
		return fmt.Errorf("%d messages were acknowledged, and the queues hold %d", s.acked.Load(), stored)
	}
	return nil
}
