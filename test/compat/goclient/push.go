//go:build compat

package main

import (
	"context"
	"errors"
	"log"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee-mq/apogee/test/compat/driver"
)

const suspendMillis = 100

func openPush(name string, options driver.Options, report func([]*primitive.MessageExt)) (client, error) {
	settings := append(consumerSettings(name, options), consumer.WithConsumerOrder(options.Orderly))
	if options.Trace {
		settings = append(settings, consumer.WithTrace(traceConfig(options)))
	}
	c, err := consumer.NewPushConsumer(settings...)
	if err != nil {
		return nil, err
	}
	shutdown := c.Shutdown
	var replier plainProducer
	if options.ReplyPrefix != "" {
		if replier, err = openProducer(name+"-replier", options); err != nil {
			return nil, err
		}
		shutdown = func() error { return errors.Join(c.Shutdown(), replier.Shutdown()) }
	}
	listener := func(ctx context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		report(messages)
		if options.ReplyPrefix != "" {
			if err := replier.reply(messages[0], options.ReplyPrefix); err != nil {
				log.Printf("reply: %v", err) // the requester's timeout fails the test
			}
		}
		return verdict(ctx, messages[0], options), nil
	}
	if err := c.Subscribe(options.Topic, selector(options), listener); err != nil {
		return nil, err
	}
	return member{
		assigned: func() []driver.Queue { return queuesOf(options.Topic, c.GetConsumerRunningInfo(false).MQTable) },
		shutdown: shutdown,
	}, c.Start()
}

func verdict(ctx context.Context, message *primitive.MessageExt, options driver.Options) consumer.ConsumeResult {
	if int(message.ReconsumeTimes) >= options.Failures {
		return consumer.ConsumeSuccess
	}
	if options.Orderly {
		attempt, _ := primitive.GetOrderlyCtx(ctx)
		attempt.SuspendCurrentQueueTimeMillis = suspendMillis
		return consumer.SuspendCurrentQueueAMoment
	}
	attempt, _ := primitive.GetConcurrentlyCtx(ctx)
	attempt.DelayLevelWhenNextConsume = options.RetryDelayLevel
	return consumer.ConsumeRetryLater
}

func (p plainProducer) reply(request *primitive.MessageExt, prefix string) error {
	answer, err := consumer.CreateReplyMessage(request, nil)
	if err != nil {
		return err
	}
	answer.Body = append([]byte(prefix), request.Body...) // CreateReplyMessage drops the body that it is given
	_, err = p.SendSync(context.Background(), answer)
	return err
}
