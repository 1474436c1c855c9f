package group

import (
	"github.com/apogee-mq/apogee/internal/store"
	"github.com/apogee-mq/apogee/internal/wire"
)

// restart is a queue that one broadcasting member has yet to be sent to the start of.
type restart struct {
	group string
	queue store.Queue
}

// RestartBroadcasters notes that the offsets which connected members keep for
// themselves in a topic mean nothing in its new queues.
func (m *Members) RestartBroadcasters(topic string, queues []store.Queue) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for k, members := range m.groups {
		for c, member := range members {
			if _, reads := member.subscriptions[topic]; !reads || member.data.Model != wire.Broadcasting {
				continue
			}
			for _, q := range queues {
				c.restarts.Store(restart{k.name, q}, nil)
			}
			c.anyRestarts.Store(true)
		}
	}
}

// TakeRestart reports, once, that the client must read a queue from its start.
func (c *Client) TakeRestart(group string, q store.Queue) bool {
	if !c.anyRestarts.Load() {
		return false
	}
	_, noted := c.restarts.LoadAndDelete(restart{group, q})
	return noted
}
