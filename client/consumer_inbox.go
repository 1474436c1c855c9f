package client

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/apogee-mq/apogee/internal/wait"
)

// inbox holds the messages that have been fetched, hands them out, and notes which are
// settled. It does no I/O.
type inbox struct {
	prefetch int
	wake     chan struct{} // rotation may have a feed
	closed   chan struct{}

	mu       sync.Mutex
	feeds    int
	rotation []*feed // those that may have a message to hand out, from turn on
	turn     int
	sleepers int
}

func newInbox(prefetch int) *inbox {
	return &inbox{prefetch: prefetch, wake: make(chan struct{}, 1), closed: make(chan struct{})}
}

func (in *inbox) close() { close(in.closed) }

func (in *inbox) isClosed() bool {
	select {
	case <-in.closed:
		return true
	default:
		return false
	}
}

// take waits for messages, and appends up to limit of them.
func (in *inbox) take(ctx context.Context, into []*Delivery, limit int) ([]*Delivery, error) {
	for slept := 0; ; slept = 1 {
		err := ctx.Err()
		if err == nil && in.isClosed() {
			err = ErrClosed
		}
		in.mu.Lock()
		in.sleepers -= slept
		if err == nil {
			into = in.takeNow(into, limit)
		}
		if err != nil || len(into) > 0 {
			in.wakeOne()
			in.mu.Unlock()
			return into, err
		}
		in.sleepers++
		in.mu.Unlock()
		select {
		case <-in.wake:
		case <-in.closed:
		case <-ctx.Done():
		}
	}
}

func (in *inbox) takeNow(into []*Delivery, limit int) []*Delivery {
	for len(into) < limit && len(in.rotation) > 0 {
		if in.turn >= len(in.rotation) {
			in.turn = 0
		}
		f := in.rotation[in.turn]
		if f.mayDeliver() {
			n := min(limit-len(into), len(f.waiting))
			into = append(into, f.waiting[:n]...)
			clear(f.waiting[:n])
			f.waiting, f.out = f.waiting[n:], f.out+n
		}
		if f.mayDeliver() {
			in.turn++
		} else {
			f.listed, in.rotation = false, slices.Delete(in.rotation, in.turn, in.turn+1)
		}
	}
	return into
}

// wakeOne starts a chain: each taker that leaves messages behind wakes the next.
func (in *inbox) wakeOne() {
	if in.sleepers > 0 && len(in.rotation) > 0 {
		wait.Poke(in.wake)
	}
}

func (in *inbox) offer(f *feed) {
	if !f.listed && f.mayDeliver() {
		f.listed, in.rotation = true, append(in.rotation, f)
		in.wakeOne()
	}
}

func (in *inbox) settle(d *Delivery) {
	c, f := d.chunk, d.chunk.feed
	in.mu.Lock()
	defer in.mu.Unlock()
	c.settled[d.index] = true
	for c.firstOpen < len(c.settled) && c.settled[c.firstOpen] {
		c.firstOpen++
	}
	if c.firstOpen == len(c.settled) && !c.dropped {
		at := slices.Index(f.chunks, c)
		f.chunks, f.bytes = slices.Delete(f.chunks, at, at+1), f.bytes-c.bytes
		wait.Poke(f.progress)
	}
	in.takeBack(f)
}

func (in *inbox) takeBack(f *feed) {
	if f.out--; f.out == 0 && f.ended {
		wait.Poke(f.progress)
	}
	in.offer(f)
}

// putBack hands a message out again after a pause, ahead of the later ones.
func (in *inbox) putBack(d *Delivery, failures int32, pause time.Duration) {
	f, again := d.chunk.feed, d.again(failures)
	in.mu.Lock()
	defer in.mu.Unlock()
	f.pauses++
	in.takeBack(f)
	time.AfterFunc(pause, func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		if f.pauses--; !again.chunk.dropped {
			at, _ := slices.BinarySearchFunc(f.waiting, again, func(a, b *Delivery) int { return cmp.Compare(a.stored.offset, b.stored.offset) })
			f.waiting = slices.Insert(f.waiting, at, again)
		}
		in.offer(f)
	})
}
