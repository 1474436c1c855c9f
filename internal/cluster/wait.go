package cluster

import (
	"cmp"
	"context"
	"time"
)

const firstPause = 10 * time.Millisecond

// Backoff spaces out the tries of something that keeps failing.
type Backoff struct {
	// Limit is the longest pause. The default is a second.
	Limit time.Duration
	pause time.Duration
}

// Wait pauses, longer each time. If wake comes first, things have changed, and the
// pauses start afresh. It reports whether ctx is still live.
func (b *Backoff) Wait(ctx context.Context, wake <-chan struct{}) bool {
	select {
	case <-time.After(b.Next()):
	case <-wake:
		b.pause = 0
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Next returns the next pause.
func (b *Backoff) Next() time.Duration {
	b.pause = min(max(2*b.pause, firstPause), cmp.Or(b.Limit, time.Second))
	return b.pause
}

// Sleep waits for d, unless wake comes first. It reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Poke wakes the reader of a channel with room for one, now or when it next looks.
func Poke(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// signal wakes all that wait for it. Its owner's lock guards it.
type signal struct{ next chan struct{} }

func (s *signal) wait() <-chan struct{} {
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

func (s *signal) raise() {
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}
