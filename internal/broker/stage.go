package broker

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee-mq/apogee/internal/wait"
	"github.com/apogee-mq/apogee/internal/wire"
)

// stage is where a broker's role meets its connections: it says what the broker is doing,
// and which service takes requests.
type stage struct {
	serving atomic.Pointer[sessions] // nil while it recovers or changes its role

	mu   sync.Mutex
	now  standing
	news wait.Signal
}

// standing is what a broker is doing.
type standing struct {
	state   wire.ReplicaState
	problem string
	since   time.Time // when requests last began to wait
}

func newStage() *stage {
	return &stage{now: standing{wire.Recovering, "starting", time.Now()}}
}

func (s *stage) standing() standing {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.now
}

// changed returns a channel that is closed at the next news for a request that waits.
func (s *stage) changed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.news.Next()
}

// set returns the former standing. If a recovery begins or ends, it calls announce before
// anyone can see that.
func (s *stage) set(state wire.ReplicaState, problem string, announce func()) (old standing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, s.now.state, s.now.problem = s.now, state, problem
	recovering, was := state == wire.Recovering, old.state == wire.Recovering
	if recovering && !was {
		s.now.since = time.Now()
	}
	if recovering {
		s.serving.Store(nil)
	}
	if recovering != was {
		announce()
	}
	s.news.Raise()
	return old
}

// vacate makes requests wait for the next service.
func (s *stage) vacate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.serving.Swap(nil) != nil {
		s.now.since = time.Now()
	}
}

// steer tells requests of an election. If that is this broker's, those for the master
// wait for it to lead, though its service as a slave is still open.
func (s *stage) steer(f *forwarder, elected *destination) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.elected.Swap(elected) != here && elected == here {
		s.now.since = time.Now()
	}
	s.news.Raise()
}

// await reports whether the broker came to be in one of the states before ctx ended.
func (s *stage) await(ctx context.Context, states ...wire.ReplicaState) bool {
	for changed := s.changed(); !slices.Contains(states, s.standing().state); changed = s.changed() {
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
