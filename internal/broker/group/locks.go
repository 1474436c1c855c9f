package group

import (
	"maps"
	"sync"
	"time"

	"github.com/apogee-mq/apogee/internal/wire"
)

// Lease is how long a queue lock lasts unless it is renewed. Clients renew every
// 20 s and trust a lock for 30 s.
const Lease = 60 * time.Second

// Locks gives each queue one orderly consumer per group at a time.
type Locks struct {
	mu      sync.Mutex
	byGroup map[string]map[wire.Queue]lease
}

type lease struct {
	clientID string
	until    time.Time
}

// NewLocks returns a Locks in which nothing is locked.
func NewLocks() *Locks { return &Locks{byGroup: map[string]map[wire.Queue]lease{}} }

// Lock takes or renews the queues that no other client holds, and returns them.
func (l *Locks) Lock(req wire.LockRequest, now time.Time) []wire.Queue {
	l.mu.Lock()
	defer l.mu.Unlock()
	leases := l.byGroup[req.Group]
	if leases == nil {
		leases = map[wire.Queue]lease{}
		l.byGroup[req.Group] = leases
	}
	granted := []wire.Queue{}
	for _, q := range req.Queues {
		if held := leases[q]; held.clientID == req.ClientID || !held.until.After(now) {
			leases[q] = lease{req.ClientID, now.Add(Lease)}
			granted = append(granted, q)
		}
	}
	return granted
}

// Unlock gives up those of the queues that the client holds.
func (l *Locks) Unlock(req wire.LockRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, q := range req.Queues {
		if leases := l.byGroup[req.Group]; leases[q].clientID == req.ClientID {
			delete(leases, q)
		}
	}
}

// Held reports whether a group holds any lock, and so consumes in order.
func (l *Locks) Held(group string, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, held := range l.byGroup[group] {
		if held.until.After(now) {
			return true
		}
	}
	return false
}

// Expire forgets the leases that have run out.
func (l *Locks) Expire(now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.byGroup, func(_ string, leases map[wire.Queue]lease) bool {
		maps.DeleteFunc(leases, func(_ wire.Queue, held lease) bool { return !held.until.After(now) })
		return len(leases) == 0
	})
}
