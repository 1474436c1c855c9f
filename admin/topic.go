package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/apogee-mq/apogee/internal/cluster"
	"github.com/apogee-mq/apogee/internal/message"
	"github.com/apogee-mq/apogee/internal/wire"
)

const defaultQueues = 8

// TopicConfig describes a topic to create.
type TopicConfig struct {
	Name string
	// Queues is the number of queues on each master. The default is 8.
	Queues int
}

// CreateTopic creates a topic on every master that the name servers know. Masters
// that have the topic keep it as it is, so after a partial failure, or after
// adding a master, call it again.
func (c *Client) CreateTopic(ctx context.Context, topic TopicConfig) error {
	if err := message.CheckTopicName(topic.Name); err != nil {
		return err
	}
	if topic.Queues < 0 {
		return fmt.Errorf("a topic cannot have %d queues", topic.Queues)
	}
	route, err := c.cluster.Route(ctx, topic.Name)
	if err != nil && !errors.Is(err, cluster.ErrNoTopic) {
		return err
	}
	info, err := c.cluster.Info(ctx)
	if err != nil {
		return err
	}
	if len(info.Groups) == 0 {
		return fmt.Errorf("cannot create %s: no broker is registered with the name server", topic.Name)
	}
	for _, share := range route.Queues {
		delete(info.Groups, share.BrokerName)
	}
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(info.Groups)) {
		if err := c.putTopic(ctx, info.Groups[name], topic); err != nil {
			failures = append(failures, fmt.Errorf("cannot create %s on %s: %w", topic.Name, name, err))
		}
	}
	return errors.Join(failures...)
}

func (c *Client) putTopic(ctx context.Context, group wire.BrokerGroup, topic TopicConfig) error {
	master, ok := group.Addresses[wire.MasterID]
	if !ok {
		return errors.New("its master is down")
	}
	queues := int64(cmp.Or(topic.Queues, defaultQueues))
	req := wire.NewRequest(wire.PutTopic,
		"topic", topic.Name, "defaultTopic", wire.TemplateTopic, "topicFilterType", "SINGLE_TAG", "order", "false")
	req.Fields.AddInt("readQueueNums", queues)
	req.Fields.AddInt("writeQueueNums", queues)
	req.Fields.AddInt("perm", int64(wire.PermRead|wire.PermWrite))
	_, err := c.cluster.Call(ctx, master, req)
	return err
}

// Topics lists the names of all topics in order, system topics included.
func (c *Client) Topics(ctx context.Context) ([]string, error) {
	names, err := c.cluster.Topics(ctx)
	slices.Sort(names)
	return names, err
}
