package client

import (
	"context"
	"time"

	"github.com/apogee-mq/apogee/internal/wait"
	"github.com/apogee-mq/apogee/internal/wire"
)

// maxPullBytes keeps an answer within a connection's usual buffer.
const maxPullBytes = 192 << 10

// pullPlan is a feed's next pull.
type pullPlan struct {
	from, settled int64
	maxBytes      int
	era           int
}

func (in *inbox) addFeed() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.feeds++
}

// plan waits until the feed has room for a pull, which a jump will end by interrupt.
func (in *inbox) plan(ctx context.Context, f *feed, interrupt context.CancelFunc) (_ pullPlan, ok bool) {
	for ctx.Err() == nil {
		in.mu.Lock()
		part := max(in.prefetch/in.feeds, 1)
		p := pullPlan{from: f.next, settled: f.offset(), maxBytes: min(max(part/4, 1), maxPullBytes), era: f.era}
		ok, f.interrupt = f.bytes+p.maxBytes <= part, interrupt
		in.mu.Unlock()
		if ok {
			return p, true
		}
		select {
		case <-f.progress:
		case <-ctx.Done():
		}
	}
	return pullPlan{}, false
}

// add takes the result of a pull, unless the feed has jumped since. c may be nil.
func (in *inbox) add(f *feed, p pullPlan, c *chunk, next int64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if f.era != p.era {
		return
	}
	if f.next = next; c == nil || len(c.deliveries) == 0 {
		return
	}
	f.chunks, f.bytes = append(f.chunks, c), f.bytes+c.bytes
	for i := range c.deliveries {
		f.waiting = append(f.waiting, &c.deliveries[i])
	}
	in.offer(f)
}

// jump drops what the feed has fetched, and has it go on from offset.
func (in *inbox) jump(f *feed, offset int64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, c := range f.chunks {
		c.dropped = true
	}
	f.chunks, f.bytes, f.waiting, f.next, f.era = nil, 0, nil, offset, f.era+1
	if f.interrupt != nil {
		f.interrupt()
	}
	wait.Poke(f.progress)
}

func (in *inbox) extendLock(f *feed, until time.Time) {
	in.mu.Lock()
	defer in.mu.Unlock()
	f.lockEnds = until
	in.offer(f)
}

// end hands out no more of a feed, and waits until what is out has been settled or ctx
// has ended.
func (in *inbox) end(ctx context.Context, f *feed) {
	in.mu.Lock()
	defer in.mu.Unlock()
	f.ended, f.waiting = true, nil
	in.feeds--
	for f.out > 0 && ctx.Err() == nil {
		in.mu.Unlock()
		select {
		case <-f.progress:
		case <-ctx.Done():
		}
		in.mu.Lock()
	}
}

func (in *inbox) report(f *feed) wire.HeldQueue {
	in.mu.Lock()
	defer in.mu.Unlock()
	return wire.HeldQueue{Committed: f.offset(), Cached: len(f.waiting) + f.out, CachedMiB: f.bytes >> 20, Locked: time.Now().Before(f.lockEnds)}
}
