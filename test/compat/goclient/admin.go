//go:build compat

package main

import (
	"context"

	"github.com/apache/rocketmq-client-go/v2/admin"

	"github.com/apogee-mq/apogee/test/compat/driver"
)

type administrator struct{ admin.Admin }

func openAdmin(options driver.Options) (client, error) {
	a, err := admin.NewAdmin(admin.WithResolver(resolver(options)), admin.WithCredentials(credentials(options)), admin.WithTls(options.TLS))
	if err != nil {
		return nil, err
	}
	return administrator{a}, nil
}

func (a administrator) Shutdown() error { return a.Close() }

func (a administrator) serve(request driver.Request) (driver.Reply, error) {
	ctx := context.Background()
	switch request.Op {
	case "createTopic":
		return driver.Reply{}, a.CreateTopic(ctx,
			admin.WithBrokerAddrCreate(request.Broker), admin.WithTopicCreate(request.Topic),
			admin.WithReadQueueNums(request.Count), admin.WithWriteQueueNums(request.Count))
	case "deleteTopic":
		return driver.Reply{}, a.DeleteTopic(ctx,
			admin.WithBrokerAddrDelete(request.Broker), admin.WithTopicDelete(request.Topic))
	case "topics":
		list, err := a.FetchAllTopicList(ctx)
		if err != nil {
			return driver.Reply{}, err
		}
		return driver.Reply{Names: list.TopicList}, nil
	case "route":
		queues, err := a.FetchPublishMessageQueues(ctx, request.Topic)
		var reply driver.Reply
		for _, q := range queues {
			reply.Queues = append(reply.Queues, driverQueue(q))
		}
		return reply, err
	}
	return unsupported(request)
}
