package client

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/apogee-mq/apogee/internal/cluster"
)

const (
	// batchBytes is where a batch takes no further message.
	batchBytes = 128 << 10
	// eagerFlights is how many batches may be under way before the next one waits for
	// more messages. It then leaves when it is full, when another lands, or after
	// lingerPerFlight for each that is under way.
	eagerFlights    = 2
	lingerPerFlight = time.Millisecond
	// flightBytes bounds what a topic has under way, so that on a slow link a request's
	// time does not run out behind the others.
	flightBytes = 2 << 20
)

// outlet gathers one topic's messages into batches, and decides when each leaves.
type outlet struct {
	topic   string
	courier *courier
	buffer  *buffer
	queues  *sendQueues
	airway  *semaphore.Weighted

	mu      sync.Mutex
	open    *batch // of messages for any queue; it has not left yet
	linger  *time.Timer
	flights int
	// lines has the ordered batches of each queue. Only the first is under way.
	lines map[cluster.Queue][]*batch
}

func newOutlet(topic string, c *courier, b *buffer) *outlet {
	return &outlet{
		topic: topic, courier: c, buffer: b, queues: newSendQueues(topic, c.routes),
		airway: semaphore.NewWeighted(flightBytes), lines: map[cluster.Queue][]*batch{},
	}
}

// batchFor returns a batch with room for size bytes. The caller holds the lock until
// it has filled the batch and called dispatch.
func (o *outlet) batchFor(k kind, queue *cluster.Queue, size int, now time.Time) (*batch, error) {
	last := o.open
	if queue != nil {
		if last = nil; len(o.lines[*queue]) > 1 {
			last = o.lines[*queue][len(o.lines[*queue])-1]
		}
	}
	if last != nil && !last.alone && !k.alone && last.reserved+size <= batchBytes {
		return last, nil
	}
	b := &batch{kind: k, topic: o.topic, queue: queue, born: now}
	if err := o.buffer.admit(b); err != nil {
		return nil, err
	}
	b.contents = spareContents.Get().(*contents)
	switch {
	case queue != nil:
		if o.lines[*queue] = append(o.lines[*queue], b); len(o.lines[*queue]) == 1 {
			go o.runLine(*queue)
		}
	case !k.alone:
		o.launchOpen()
		o.open = b
	}
	return b, nil
}

func (o *outlet) dispatch(b *batch) {
	switch {
	case b.queue != nil: // its line takes it
	case b.alone:
		go o.fly(b)
	case o.flights < eagerFlights:
		o.launchOpen()
	case o.linger == nil:
		o.linger = time.AfterFunc(time.Duration(o.flights)*lingerPerFlight, func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			if o.open == b {
				o.launchOpen()
			}
		})
	}
}

func (o *outlet) launchOpen() {
	if o.open == nil {
		return
	}
	if o.linger != nil {
		o.linger.Stop()
	}
	go o.fly(o.open)
	o.open, o.linger = nil, nil
	o.flights++
}

func (o *outlet) fly(b *batch) {
	weight := int64(min(b.reserved, flightBytes/4))
	boarded := o.airway.TryAcquire(weight)
	for !boarded {
		first, _, live := b.expire()
		if !live {
			break
		}
		ctx, cancel := context.WithDeadline(context.Background(), first)
		boarded = o.airway.Acquire(ctx, weight) == nil
		cancel()
	}
	if boarded {
		o.courier.deliver(b, o.queues)
		o.airway.Release(weight)
	}
	if !b.alone {
		o.mu.Lock()
		o.flights--
		o.launchOpen()
		o.mu.Unlock()
	}
	b.recycle()
	o.buffer.retire(b)
}

// runLine sends one batch at a time, so that a retry cannot overtake a later message.
func (o *outlet) runLine(queue cluster.Queue) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.lines[queue]) > 0 {
		b := o.lines[queue][0]
		o.mu.Unlock()
		o.courier.deliver(b, o.queues)
		b.recycle()
		o.buffer.retire(b)
		o.mu.Lock()
		o.lines[queue][0] = nil
		o.lines[queue] = o.lines[queue][1:]
	}
	delete(o.lines, queue)
}
