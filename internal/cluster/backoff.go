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
