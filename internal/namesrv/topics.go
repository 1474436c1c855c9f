package namesrv

import (
	"maps"
	"slices"
	"sync"

	"github.com/apogee-mq/apogee/internal/wire"
)

// queues is what a route needs to know of a topic on one broker.
type queues struct {
	read, write int32
	perm        wire.Perm
	sysFlag     int32
}

func queuesOf(topics map[string]wire.TopicConfig) map[string]queues {
	byName := make(map[string]queues, len(topics))
	for name, topic := range topics {
		byName[name] = queues{topic.ReadQueues, topic.WriteQueues, topic.Perm, topic.SysFlag}
	}
	return byName
}

// topicSet holds one broker's topics. It has its own lock, so that work in
// proportion to its size is never done under the table's.
type topicSet struct {
	mu     sync.RWMutex
	byName map[string]queues
	// overrides are the permissions that an operator has set on this name server.
	overrides map[string]wire.Perm
}

func (s *topicSet) get(name string) (queues, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	q, ok := s.byName[name]
	if perm, overridden := s.overrides[name]; overridden {
		q.perm = perm
	}
	return q, ok
}

func (s *topicSet) put(name string, q queues, dropOverride bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byName[name] = q
	if dropOverride {
		delete(s.overrides, name)
	}
}

func (s *topicSet) override(change func(wire.Perm) wire.Perm) (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	overrides := make(map[string]wire.Perm, len(s.byName))
	for name, q := range s.byName {
		if perm, overridden := s.overrides[name]; overridden {
			q.perm = perm
		}
		overrides[name] = change(q.perm)
	}
	s.overrides = overrides
	return len(overrides)
}

func (s *topicSet) copyOverrides() map[string]wire.Perm {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return maps.Clone(s.overrides)
}

func (s *topicSet) delete(name string) (found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, found = s.byName[name]
	delete(s.byName, name)
	delete(s.overrides, name)
	return found
}

func (s *topicSet) names() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.AppendSeq(make([]string, 0, len(s.byName)), maps.Keys(s.byName))
}
