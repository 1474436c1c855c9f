package cluster

import (
	"maps"
	"slices"

	"github.com/apogee-mq/apogee/internal/wire"
)

// Route says where a topic's queues are.
type Route wire.Route

// Queue is one queue of the route's topic.
type Queue struct {
	Broker string // the group's name
	ID     int32
}

// Target is a queue and the server to ask about it.
type Target struct {
	Queue
	Address string
}

// Writable lists the queues that take sends, at most limit of each broker group.
func (r Route) Writable(limit int32) (targets []Target) {
	for _, share := range r.Queues {
		if master, ok := r.addresses(share.BrokerName)[wire.MasterID]; ok && share.Perm&wire.PermWrite != 0 {
			targets = appendQueues(targets, share.BrokerName, master, min(share.WriteQueues, limit))
		}
	}
	return targets
}

// Readable lists the queues that can be read, each at its master or, without
// one, at the slave with the lowest id.
func (r Route) Readable() (targets []Target) {
	for _, share := range r.Queues {
		if addresses := r.addresses(share.BrokerName); len(addresses) > 0 && share.Perm&wire.PermRead != 0 {
			lowest := slices.Min(slices.Collect(maps.Keys(addresses)))
			targets = appendQueues(targets, share.BrokerName, addresses[lowest], share.ReadQueues)
		}
	}
	return targets
}

func (r Route) addresses(broker string) map[int64]string {
	for _, group := range r.Brokers {
		if group.Name == broker {
			return group.Addresses
		}
	}
	return nil
}

func appendQueues(targets []Target, broker, address string, count int32) []Target {
	for id := range count {
		targets = append(targets, Target{Queue{broker, id}, address})
	}
	return targets
}
