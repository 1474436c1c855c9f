package namesrv

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/apogee-mq/apogee/internal/wire"
)

// identity is how a broker names itself in each request.
type identity struct {
	cluster, name string
	id            int64
	address       string
}

// scope says how a registration's topics relate to those registered before.
type scope string

const (
	// merged is all that a stock broker sends: some or all of its topics.
	merged scope = ""
	// whole replaces the broker's topics.
	whole scope = "whole"
	// changes is merged too, but makes sense only after a whole table.
	changes scope = "changes"
)

// peer is the connection that a broker registered on.
type peer interface{ Close() }

// contact is what a broker says of itself apart from its topics.
type contact struct {
	identity
	replicationAddress string
	timeout            time.Duration
	peer               peer
	digest             uint64 // of the request's body
}

type registration struct {
	contact
	scope   scope
	version wire.DataVersion
	topics  map[string]queues // the table keeps it
	deleted []string
}

type broker struct {
	contact
	heard   time.Time
	version wire.DataVersion
	topics  *topicSet
	edited  bool // topics is no longer what the broker registered
}

// table holds the registered brokers. It does no I/O and reads no clock.
//
// Topics are kept by broker, not by name. A look-up then asks every group, but
// a broker with any number of topics comes or goes by moving one pointer.
type table struct {
	mu sync.RWMutex
	// brokers is sorted by name and id, so the first of each group is its master
	// or else the slave that stands in for it.
	brokers []*broker
}

// register applies a registration, and reports whether its broker is new.
func (t *table) register(r registration, now time.Time) (isNew bool, err error) {
	into, isNew, err := t.admit(r, now)
	if into != nil {
		for name, q := range r.topics {
			into.put(name, q)
		}
		for _, name := range r.deleted {
			into.delete(name)
		}
	}
	return isNew, err
}

// admit records r's broker, and returns the set that r must still be merged into.
func (t *table) admit(r registration, now time.Time) (into *topicSet, isNew bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	next := &broker{contact: r.contact, heard: now, version: r.version, topics: &topicSet{byName: r.topics}}
	previous := t.find(r.name, r.id)
	isNew = previous == nil || previous.identity != r.identity
	switch {
	case isNew && previous != nil && previous.address != r.address && previous.version.StateVersion > r.version.StateVersion:
		return nil, false, wire.Errorf(wire.SystemError, "id %d of %q belongs to %q, whose state is newer", r.id, r.name, previous.address)
	case isNew && (r.scope == changes || r.scope == merged && len(r.topics) == 1):
		// Its version would vouch for topics that we have never seen.
		return nil, false, wire.Errorf(wire.SystemError, "%q is not registered; it must send all its topics first", r.address)
	case !isNew && r.scope != whole:
		into = previous.topics
		next.topics = into
		next.edited = previous.edited && (r.scope == changes || len(r.topics) == 1)
	}
	t.brokers = slices.DeleteFunc(t.brokers, func(b *broker) bool {
		return b == previous || b.cluster == r.cluster && b.address == r.address
	})
	at, _ := t.search(r.name, r.id)
	t.brokers = slices.Insert(t.brokers, at, next)
	return into, isNew, nil
}

// renew stands in for register, and returns true, if the broker's last
// registration was the same as this one.
func (t *table) renew(c contact, now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	b := t.find(c.name, c.id)
	if b == nil || b.contact != c || b.edited {
		return false
	}
	b.heard = now
	return true
}

// heartbeat notes that a broker is alive. It returns the version of its topics,
// unless the broker needs to register them on this connection.
func (t *table) heartbeat(cluster, address string, from peer, now time.Time) (version wire.DataVersion, current bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, b := range t.brokers {
		if b.address == address && b.cluster == cluster {
			b.heard = now
			return b.version, b.peer == from && !b.edited
		}
	}
	return version, false
}

func (t *table) unregister(who identity) []contact {
	return t.remove(func(b *broker) bool { return b.identity == who })
}

// disconnect removes the brokers whose latest registration came from p.
func (t *table) disconnect(p peer) []contact {
	return t.remove(func(b *broker) bool { return b.peer == p })
}

func (t *table) expire(now time.Time) []contact {
	return t.remove(func(b *broker) bool { return now.Sub(b.heard) > b.timeout })
}

func (t *table) remove(gone func(*broker) bool) (removed []contact) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.brokers = slices.DeleteFunc(t.brokers, func(b *broker) bool {
		if !gone(b) {
			return false
		}
		removed = append(removed, b.contact)
		return true
	})
	return removed
}

// deleteTopic removes a topic from one cluster, or from all if cluster is empty.
// A broker that still has the topic brings it back with its next heartbeat.
func (t *table) deleteTopic(topic, cluster string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, b := range t.brokers {
		if (cluster == "" || b.cluster == cluster) && b.topics.delete(topic) {
			b.edited = true
		}
	}
}

func (t *table) search(name string, id int64) (at int, found bool) {
	return slices.BinarySearchFunc(t.brokers, name, func(b *broker, name string) int {
		return cmp.Or(cmp.Compare(b.name, name), cmp.Compare(b.id, id))
	})
}

func (t *table) find(name string, id int64) *broker {
	if at, found := t.search(name, id); found {
		return t.brokers[at]
	}
	return nil
}
