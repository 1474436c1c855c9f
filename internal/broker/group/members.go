package group

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/apogee-mq/apogee/internal/wire"
)

// Client is one connection to a client. Members tells clients apart by address of
// this value, since two may claim one id.
type Client struct {
	// Rebalance tells the client that a group's members have changed. It must not wait.
	Rebalance func(group string)

	groups map[key]struct{} // guarded by Members.mu
}

// Role says what a group does.
type Role uint8

// The roles. Each has its own names.
const (
	Consumer Role = iota
	Producer
)

type key struct {
	role Role
	name string
}

type member struct {
	wire.Connection
	data          wire.ConsumerData
	subscriptions map[string]Subscription
	seen          time.Time
}

// Members knows who is in each group right now.
type Members struct {
	mu     sync.RWMutex
	groups map[key]map[*Client]*member
}

// NewMembers returns an empty Members.
func NewMembers() *Members { return &Members{groups: map[key]map[*Client]*member{}} }

// JoinProducers records a heartbeat of a producer.
func (m *Members) JoinProducers(c *Client, who wire.Connection, group string, now time.Time) {
	m.put(c, key{Producer, group}, &member{Connection: who, seen: now})
}

// JoinConsumers records a heartbeat of a consumer, and reports whether the group
// must divide its queues anew.
func (m *Members) JoinConsumers(c *Client, who wire.Connection, data wire.ConsumerData, now time.Time) (changed bool) {
	joined := &member{Connection: who, data: data, subscriptions: map[string]Subscription{}, seen: now}
	for _, s := range data.Subscriptions {
		joined.subscriptions[s.Topic] = Parse(s)
	}
	old := m.put(c, key{Consumer, data.Group}, joined)
	return old == nil || old.ClientID != who.ClientID ||
		!maps.EqualFunc(old.subscriptions, joined.subscriptions, func(_, _ Subscription) bool { return true })
}

func (m *Members) put(c *Client, k key, joined *member) (old *member) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.groups[k] == nil {
		m.groups[k] = map[*Client]*member{}
	}
	if c.groups == nil {
		c.groups = map[key]struct{}{}
	}
	old = m.groups[k][c]
	m.groups[k][c], c.groups[k] = joined, struct{}{}
	return old
}

// Leave takes a client out of a group, and returns the consumer groups that changed.
func (m *Members) Leave(c *Client, role Role, group string) (changed []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.remove(nil, c, key{role, group})
}

// Disconnect takes a client out of all groups, and returns the consumer groups
// that changed.
func (m *Members) Disconnect(c *Client) (changed []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for k := range c.groups {
		changed = m.remove(changed, c, k)
	}
	return changed
}

// Expire drops the members that have been silent since before a time, and returns
// the consumer groups that changed.
func (m *Members) Expire(before time.Time) (changed []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for k, members := range m.groups {
		for c, member := range members {
			if member.seen.Before(before) {
				changed = m.remove(changed, c, k)
			}
		}
	}
	return slices.Compact(changed)
}

func (m *Members) remove(changed []string, c *Client, k key) []string {
	if _, ok := c.groups[k]; !ok {
		return changed
	}
	delete(c.groups, k)
	if delete(m.groups[k], c); len(m.groups[k]) == 0 {
		delete(m.groups, k)
	}
	if k.role == Consumer {
		changed = append(changed, k.name)
	}
	return changed
}

// Rebalance tells each member of a consumer group that the members have changed.
func (m *Members) Rebalance(group string) {
	m.mu.RLock()
	clients := slices.Collect(maps.Keys(m.groups[key{Consumer, group}]))
	m.mu.RUnlock()
	for _, c := range clients {
		c.Rebalance(group)
	}
}

// ClientIDs returns a consumer group's members. An id that is connected twice, as
// after a reconnect, counts once: twice, it would be dealt queues that nobody reads.
func (m *Members) ClientIDs(group string) []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var ids []string
	for _, member := range m.groups[key{Consumer, group}] {
		ids = append(ids, member.ClientID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Subscription returns what a client's pulls of a topic are filtered by: its own
// subscription or, before its first heartbeat, the group's newest.
func (m *Members) Subscription(c *Client, group, topic string) (s Subscription, model wire.MessageModel, ok bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	members := m.groups[key{Consumer, group}]
	if own := members[c]; own != nil {
		s, ok = own.subscriptions[topic]
		return s, own.data.Model, ok
	}
	for _, member := range members {
		if other, has := member.subscriptions[topic]; has && (!ok || other.Version > s.Version) {
			s, model, ok = other, member.data.Model, true
		}
	}
	return s, model, ok
}

// Broadcaster returns a client's id if it reads for itself alone in a group, else "".
func (m *Members) Broadcaster(c *Client, group string) string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if own := m.groups[key{Consumer, group}][c]; own != nil && own.data.Model == wire.Broadcasting {
		return own.ClientID
	}
	return ""
}

// Describe lists a group's connections, and the newest subscription to each topic.
func (m *Members) Describe(role Role, group string) wire.GroupConnections {
	m.mu.RLock()
	defer m.mu.RUnlock()
	d := wire.GroupConnections{Subscriptions: map[string]wire.Subscription{}}
	for _, member := range m.groups[key{role, group}] {
		d.Connections = append(d.Connections, member.Connection)
		d.Type, d.Model, d.From = member.data.Type, member.data.Model, member.data.From
		for topic, s := range member.subscriptions {
			if known, ok := d.Subscriptions[topic]; !ok || s.Version > known.Version {
				d.Subscriptions[topic] = s.Subscription
			}
		}
	}
	return d
}

// Subscribers returns, for each topic, the groups whose members share its messages.
func (m *Members) Subscribers() map[string][]string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	byTopic := map[string][]string{}
	for k, members := range m.groups {
		for _, member := range members {
			for topic := range member.subscriptions {
				groups := byTopic[topic]
				if member.data.Model != wire.Broadcasting && (len(groups) == 0 || groups[len(groups)-1] != k.name) {
					byTopic[topic] = append(groups, k.name)
				}
			}
		}
	}
	return byTopic
}
