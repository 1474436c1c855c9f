//go:build compat

package main

import (
	"context"
	"log"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee-mq/apogee/test/compat/driver"
)

var startPoints = map[driver.StartPoint]consumer.ConsumeFromWhere{
	"":                   consumer.ConsumeFromFirstOffset,
	driver.FromFirst:     consumer.ConsumeFromFirstOffset,
	driver.FromLast:      consumer.ConsumeFromLastOffset,
	driver.FromTimestamp: consumer.ConsumeFromTimestamp,
}

func consumerSettings(name string, options driver.Options) []consumer.Option {
	model := consumer.Clustering
	if options.Broadcast {
		model = consumer.BroadCasting
	}
	settings := []consumer.Option{
		consumer.WithNsResolver(resolver(options)),
		consumer.WithCredentials(credentials(options)),
		consumer.WithTls(options.TLS),
		consumer.WithInstance(name),
		consumer.WithGroupName(options.Group),
		consumer.WithNamespace(options.Namespace),
		consumer.WithConsumerModel(model),
		consumer.WithConsumeFromWhere(startPoints[options.From]),
		consumer.WithConsumeTimestamp(time.UnixMilli(options.FromTime).UTC().Format("20060102150405")),
	}
	if options.MaxReconsumeTimes > 0 {
		settings = append(settings, consumer.WithMaxReconsumeTimes(int32(options.MaxReconsumeTimes)))
	}
	return settings
}

func selector(options driver.Options) consumer.MessageSelector {
	if options.SQL != "" {
		return consumer.MessageSelector{Type: consumer.SQL92, Expression: options.SQL}
	}
	return consumer.MessageSelector{Type: consumer.TAG, Expression: options.Tags}
}

// member is a consumer that reads on its own. It holds functions because the
// library's consumer types are unexported.
type member struct {
	assigned func() []driver.Queue
	shutdown func() error
}

func (m member) Shutdown() error { return m.shutdown() }

func (m member) serve(request driver.Request) (driver.Reply, error) {
	if request.Op != "assigned" {
		return unsupported(request)
	}
	return driver.Reply{Queues: m.assigned()}, nil
}

func queuesOf[State any](topic string, table map[primitive.MessageQueue]State) []driver.Queue {
	var queues []driver.Queue
	for q := range table {
		if q.Topic == topic {
			queues = append(queues, driverQueue(&q))
		}
	}
	return queues
}

// openLitePull polls a pull consumer, which is this library's form of Java's
// lite pull consumer.
func openLitePull(name string, options driver.Options, report func([]*primitive.MessageExt)) (client, error) {
	c, err := consumer.NewPullConsumer(consumerSettings(name, options)...)
	if err != nil {
		return nil, err
	}
	if queue := stockQueue(options.Assign); queue != nil {
		err = c.Assign(options.Topic, []*primitive.MessageQueue{queue})
		c.SeekOffset(queue, options.SeekTo)
	} else {
		err = c.Subscribe(options.Topic, selector(options))
	}
	if err != nil {
		return nil, err
	}
	if err := c.Start(); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for ctx.Err() == nil {
			polled, err := c.Poll(ctx, time.Second)
			if err != nil {
				continue // its only error means that nothing came
			}
			report(polled.GetMsgList())
			c.ACK(ctx, polled, consumer.ConsumeSuccess)
			if err := c.PersistOffset(ctx, options.Topic); err != nil {
				log.Printf("commit: %v", err)
			}
		}
	}()
	return member{
		assigned: func() []driver.Queue { return queuesOf(options.Topic, c.GetConsumerRunningInfo(false).MQTable) },
		shutdown: func() error {
			stop()
			<-stopped
			return c.Shutdown()
		},
	}, nil
}
