//go:build compat

package main

import (
	"context"
	"fmt"
	"math"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee-mq/apogee/test/compat/driver"
)

// sendTimeout is generous because tests share few cores with their servers.
const sendTimeout = 10 * time.Second

const replyTimeout = 30 * time.Second

func producerSettings(name string, options driver.Options) ([]producer.Option, error) {
	settings := []producer.Option{
		producer.WithNsResolver(resolver(options)),
		producer.WithCredentials(credentials(options)),
		producer.WithTls(options.TLS),
		producer.WithInstanceName(name),
		producer.WithGroupName(options.Group),
		producer.WithNamespace(options.Namespace),
		producer.WithSendMsgTimeout(sendTimeout),
		producer.WithQueueSelector(chosenQueueOr{producer.NewRoundRobinQueueSelector()}),
	}
	switch options.Compression {
	case "":
		settings = append(settings, producer.WithCompressMsgBodyOverHowmuch(math.MaxInt32))
	case "ZLIB":
	default:
		return nil, fmt.Errorf("the Go client cannot compress with %s", options.Compression)
	}
	if options.NoSendRetries {
		settings = append(settings, producer.WithRetry(0))
	}
	if options.Trace {
		settings = append(settings, producer.WithTrace(traceConfig(options)))
	}
	return settings, nil
}

func openProducer(name string, options driver.Options) (plainProducer, error) {
	settings, err := producerSettings(name, options)
	if err != nil {
		return plainProducer{}, err
	}
	p, err := rocketmq.NewProducer(settings...)
	if err != nil {
		return plainProducer{}, err
	}
	return plainProducer{p}, p.Start()
}

// chosenQueueOr uses the queue that a message names, and otherwise its own selector.
type chosenQueueOr struct{ producer.QueueSelector }

func (s chosenQueueOr) Select(m *primitive.Message, queues []*primitive.MessageQueue, lastBroker string) *primitive.MessageQueue {
	if m.Queue != nil {
		return m.Queue
	}
	return s.QueueSelector.Select(m, queues, lastBroker)
}

type plainProducer struct{ rocketmq.Producer }

func (p plainProducer) serve(request driver.Request) (driver.Reply, error) {
	ctx, messages := context.Background(), stockMessages(request)
	if request.Op == "request" {
		answer, err := p.Request(ctx, replyTimeout, messages[0])
		if err != nil {
			return driver.Reply{}, err
		}
		return driver.Reply{Answer: new(driverMessage(answer))}, nil
	}
	switch request.Mode {
	case driver.Sync:
		return receipt(p.SendSync(ctx, messages...))
	case driver.Async:
		return receipt(p.sendAndAwaitCallback(ctx, messages))
	case driver.OneWay:
		return driver.Reply{}, p.SendOneWay(ctx, messages...)
	}
	return unsupported(request)
}

func (p plainProducer) sendAndAwaitCallback(ctx context.Context, messages []*primitive.Message) (*primitive.SendResult, error) {
	type outcome struct {
		result *primitive.SendResult
		err    error
	}
	done := make(chan outcome, 1)
	callback := func(_ context.Context, result *primitive.SendResult, err error) { done <- outcome{result, err} }
	if err := p.SendAsync(ctx, callback, messages...); err != nil {
		return nil, err
	}
	o := <-done
	return o.result, o.err
}
