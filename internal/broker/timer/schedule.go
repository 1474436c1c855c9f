// Package timer delivers delayed messages: never early, and exactly once, since
// the entry that puts a message in its queue also settles its timer.
package timer

import (
	"encoding/json"
	"slices"
	"sync"

	"github.com/apogee-mq/apogee/internal/store"
)

const windowSize = 32 << 10

// Schedule knows which timers are pending. It is a store.State.
type Schedule struct {
	changed chan struct{} // signalled when another timer has become the first

	mu       sync.Mutex
	progress progress
	window   window
}

// NewSchedule returns a schedule without timers.
func NewSchedule() *Schedule {
	return &Schedule{
		changed:  make(chan struct{}, 1),
		progress: progress{Floor: beforeAll},
		window:   window{size: windowSize, horizon: beforeAll},
	}
}

// Pending reports whether a timer has yet to be released.
func (s *Schedule) Pending(t store.Timer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress.pending(t)
}

// Backlog returns how many timers are pending, and the size of their messages.
func (s *Schedule) Backlog() (count, bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress.Count, s.progress.Bytes
}

// Apply implements store.State.
func (s *Schedule) Apply(e store.Entry) error {
	m, ok := store.Unpack(e)
	if !ok {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch e.Kind {
	case store.KindHeld:
		s.progress.hold(m.Timer, len(m.Record))
		s.add(m.Timer)
	case store.KindCarried:
		s.add(m.Timer)
	case store.KindReleased:
		s.progress.release(m.Timer, len(m.Record))
		s.window.dropThrough(m.Timer)
	}
	return nil
}

func (s *Schedule) add(t store.Timer) {
	s.window.add(t)
	if first, _ := s.window.first(); first == t {
		select {
		case s.changed <- struct{}{}:
		default:
		}
	}
}

// Snapshot implements store.State.
func (s *Schedule) Snapshot() func() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.progress
	p.Steps = slices.Clone(p.Steps)
	return func() []byte {
		encoded, _ := json.Marshal(p) // plain numbers
		return encoded
	}
}

// Restore implements store.State.
func (s *Schedule) Restore(encoded []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return json.Unmarshal(encoded, &s.progress)
}

// refill loads the next timers from the store once the window has run dry.
func (s *Schedule) refill(from *store.Store) error {
	s.mu.Lock()
	after := s.window.horizon
	if _, ok := s.window.first(); ok || after == afterAll {
		s.mu.Unlock()
		return nil
	}
	if after.Compare(s.progress.Floor) < 0 {
		after = s.progress.Floor
	}
	s.window.horizon = afterAll // so that it catches what is appended meanwhile
	s.mu.Unlock()

	loaded, err := from.Timers(after, s.window.size, s.Pending)

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.window.lower(after)
		return err
	}
	if len(loaded) == s.window.size {
		s.window.lower(loaded[len(loaded)-1])
	}
	for _, t := range loaded {
		s.window.add(t)
	}
	return nil
}

// due returns the first timers that are due, or else when the first will be.
func (s *Schedule) due(now int64, limit int) (due []store.Timer, next int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, ok := s.window.first()
	if !ok {
		return nil, afterAll.Due
	}
	return s.window.due(now, limit), first.Due
}

// isFirst reports whether t is the one timer that may be released now.
func (s *Schedule) isFirst(t store.Timer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, ok := s.window.first()
	return ok && first.Compare(t) == 0
}

// abandon drops the first timer if it is that very copy, and reports whether it was.
func (s *Schedule) abandon(t store.Timer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, ok := s.window.first()
	if ok && first == t {
		s.window.dropThrough(t)
	}
	return ok && first == t
}
