package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apogee-mq/apogee/internal/cluster"
	"github.com/apogee-mq/apogee/internal/wire"
)

const readWrite = wire.PermRead | wire.PermWrite

// master is the master of one broker group.
type master struct {
	*Client
	group   wire.BrokerGroup
	address string
}

func (c *Client) findMaster(ctx context.Context, name string) (master, error) {
	info, err := c.cluster.Info(ctx)
	if err != nil {
		return master{}, err
	}
	group, ok := info.Groups[name]
	if !ok {
		return master{}, fmt.Errorf("no broker named %q is registered; the name server knows %q", name, slices.Sorted(maps.Keys(info.Groups)))
	}
	address, ok := group.Addresses[wire.MasterID]
	if !ok {
		return master{}, fmt.Errorf("the master of %s is down; start it first", name)
	}
	return master{c, group, address}, nil
}

// set changes settings, each given as key=value, in one step.
func (m master) set(ctx context.Context, settings ...string) error {
	req := wire.NewRequest(wire.UpdateBrokerConfig)
	req.Body = []byte(strings.Join(settings, "\n") + "\n")
	_, err := m.cluster.Call(ctx, m.address, req)
	return err
}

func permission(perm wire.Perm) string { return fmt.Sprintf("%s=%d", wire.KeyPermission, perm) }

func draining(on bool) string { return fmt.Sprintf("%s=%t", wire.KeyDraining, on) }

// topics returns the topics that hold applications' messages, retries and dead
// letters included, in order.
func (m master) topics(ctx context.Context) ([]wire.TopicConfig, error) {
	var table wire.TopicTable
	err := m.fetch(ctx, m.address, wire.NewRequest(wire.AllTopics), &table)
	var topics []wire.TopicConfig
	for _, name := range slices.Sorted(maps.Keys(table.Topics)) {
		if !m.isSystemTopic(name) {
			topics = append(topics, table.Topics[name])
		}
	}
	return topics, err
}

func (m master) isSystemTopic(name string) bool {
	return strings.HasPrefix(name, "rmq_sys_") || strings.HasPrefix(name, "RMQ_SYS_") || slices.Contains([]string{
		m.group.Name, m.group.Cluster, m.group.Cluster + "_REPLY_TOPIC", wire.TemplateTopic, "SCHEDULE_TOPIC_XXXX",
		"TRANS_CHECK_MAX_TIME_TOPIC", "SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT", "BenchmarkTest",
	}, name)
}

// soleTopics returns the topics that producers can send to on this group alone.
func (m master) soleTopics(ctx context.Context) (names []string, err error) {
	topics, err := m.topics(ctx)
	if err != nil {
		return nil, err
	}
	for _, topic := range topics {
		if strings.HasPrefix(topic.Name, wire.RetryPrefix) || strings.HasPrefix(topic.Name, wire.DeadLetterPrefix) {
			continue
		}
		route, err := m.cluster.Route(ctx, topic.Name)
		if err != nil && !errors.Is(err, cluster.ErrNoTopic) {
			return nil, err
		}
		if writable := route.Writable(1); len(writable) == 1 && writable[0].Broker == m.group.Name {
			names = append(names, topic.Name)
		}
	}
	return names, nil
}
