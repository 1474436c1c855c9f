package client

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"
)

// buffer bounds, and keeps track of, a producer's messages that have no result yet.
type buffer struct {
	size int
	room *semaphore.Weighted

	mu     sync.Mutex
	live   map[*batch]chan struct{} // each closed once all its results are told
	closed bool
}

func newBuffer(size int) *buffer {
	return &buffer{size: size, room: semaphore.NewWeighted(int64(size)), live: map[*batch]chan struct{}{}}
}

// reserve waits for room. A message larger than the whole buffer takes all of it.
func (b *buffer) reserve(ctx context.Context, size int) (reserved int, waited bool, err error) {
	if size = min(size, b.size); ctx.Err() == nil && b.room.TryAcquire(int64(size)) {
		return size, false, nil
	}
	if err := b.room.Acquire(ctx, int64(size)); err != nil {
		return 0, true, fmt.Errorf("the message was not sent: %w", err)
	}
	return size, true, nil
}

func (b *buffer) release(size int) { b.room.Release(int64(size)) }

func (b *buffer) admit(fresh *batch) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return ErrClosed
	}
	b.live[fresh] = make(chan struct{})
	return nil
}

func (b *buffer) retire(settled *batch) {
	b.release(settled.reserved)
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.live[settled])
	delete(b.live, settled)
}

func (b *buffer) flush(ctx context.Context) error {
	b.mu.Lock()
	live := slices.Collect(maps.Values(b.live))
	b.mu.Unlock()
	for _, settled := range live {
		select {
		case <-settled:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (b *buffer) close() {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	_ = b.flush(context.Background()) // it fails only with its context
}
