//go:build compat

package main

import (
	"context"

	rocketmq "github.com/apache/rocketmq-client-go/v2"

	"github.com/apogee-mq/apogee/test/compat/driver"
)

type puller struct{ rocketmq.PullConsumer }

func openPull(name string, options driver.Options) (client, error) {
	c, err := rocketmq.NewPullConsumer(consumerSettings(name, options)...)
	if err != nil {
		return nil, err
	}
	// Only a subscription sets a filter, but it also pulls in the background.
	if options.Tags == "" && options.SQL == "" {
		err = c.Assign(options.Topic, nil)
	} else {
		err = c.Subscribe(options.Topic, selector(options))
	}
	if err != nil {
		return nil, err
	}
	return puller{c}, c.Start()
}

func (p puller) serve(request driver.Request) (driver.Reply, error) {
	queue := stockQueue(request.Queue)
	switch request.Op {
	case "pull":
		result, err := p.PullFrom(context.Background(), queue, request.Offset, request.Count)
		if err != nil {
			return driver.Reply{}, err
		}
		return driver.Reply{Pulled: &driver.Pulled{
			Status:   pullStatuses[result.Status],
			Next:     result.NextBeginOffset,
			Min:      result.MinOffset,
			Max:      result.MaxOffset,
			Messages: deliveries(result.GetMessageExts()),
		}}, nil
	case "committed":
		offset, err := p.CurrentOffset(queue)
		return driver.Reply{Offset: offset}, err
	case "offsetAt":
		offset, err := p.OffsetForTimestamp(queue, request.Time)
		return driver.Reply{Offset: offset}, err
	}
	return unsupported(request)
}
