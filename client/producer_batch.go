package client

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee-mq/apogee/internal/cluster"
	"github.com/apogee-mq/apogee/internal/message"
	"github.com/apogee-mq/apogee/internal/wire"
)

// kind is what sets a send apart from a plain one.
type kind struct {
	alone      bool // no other send may share its batch
	oneWay     bool
	held       bool // the broker keeps it out of its queue for now
	announced  bool // the broker will call back, so it must know the producer first
	sysFlag    int32
	properties []byte // beyond the message's own
}

// batch is the messages of one request.
type batch struct {
	kind
	topic    string
	queue    *cluster.Queue // nil if any will do
	born     time.Time
	reserved int // of the producer's buffer
	*contents

	setback atomic.Pointer[error] // why it is not stored yet
	answer  *wire.Command         // kept if it is alone
}

// contents is the memory of a batch, which is used again.
type contents struct {
	entries []entry
	encoded []byte // a message.BatchItem for each entry
}

var spareContents = sync.Pool{New: func() any { return new(contents) }}

// entry is a message that awaits its result.
type entry struct {
	id       string
	size     int             // in encoded
	waiter   context.Context // that of a caller which waits, or nil
	deadline time.Time
	done     func(Receipt, error)
}

func (b *batch) add(e entry, item *message.BatchItem) {
	before := len(b.encoded)
	b.encoded = item.Append(b.encoded)
	e.size = len(b.encoded) - before
	b.entries = append(b.entries, e)
}

func (b *batch) recycle() {
	if cap(b.encoded) <= 2*batchBytes {
		clear(b.entries)
		b.entries, b.encoded = b.entries[:0], b.encoded[:0]
		spareContents.Put(b.contents)
	}
	b.contents = nil
}

// failure explains an end of the waiting with what the batch last met.
func (b *batch) failure(cause error) error {
	if setback := b.setback.Load(); setback != nil {
		return fmt.Errorf("cannot send to %s: %w (%w)", b.topic, *setback, cause)
	}
	return fmt.Errorf("cannot send to %s: %w", b.topic, cause)
}

// expire fails the messages whose time is up or whose callers have left, so that
// they are not sent late. It returns the deadlines of the others, if there are any.
func (b *batch) expire() (first, last time.Time, live bool) {
	now, kept, from, to := time.Now(), 0, 0, 0
	var cause error
	for i := range b.entries {
		e := &b.entries[i]
		if i == 0 || !b.alone { // those of a SendBatch share one fate
			if cause = nil; !now.Before(e.deadline) {
				cause = context.DeadlineExceeded
			} else if e.waiter != nil {
				cause = e.waiter.Err()
			}
		}
		if from += e.size; cause != nil {
			e.done(Receipt{}, b.failure(cause))
			continue
		}
		if kept == 0 || e.deadline.Before(first) {
			first = e.deadline
		}
		if e.deadline.After(last) {
			last = e.deadline
		}
		if kept < i {
			copy(b.encoded[to:], b.encoded[from-e.size:from])
			b.entries[kept] = *e
		}
		kept, to = kept+1, to+e.size
	}
	clear(b.entries[kept:])
	b.entries, b.encoded = b.entries[:kept], b.encoded[:to]
	return first, last, kept > 0
}

// split returns a batch for each message.
func (b *batch) split() (singles []*batch) {
	rest := b.encoded
	for i, e := range b.entries {
		singles = append(singles, &batch{topic: b.topic, queue: b.queue, born: b.born, contents: &contents{b.entries[i : i+1], rest[:e.size]}})
		rest = rest[e.size:]
	}
	return singles
}

func (b *batch) request(group string, queue int32) *wire.Command {
	code, item := wire.SendBatch, message.BatchItem{Body: b.encoded}
	if len(b.entries) == 1 {
		code = wire.SendV2
		_, _ = item.Decode(b.encoded) // add wrote it
	}
	return sendHeader{group: group, topic: b.topic, queue: queue, sysFlag: b.sysFlag, born: b.born}.request(code, &item)
}

func (b *batch) fail(err error) {
	err = fmt.Errorf("cannot send to %s: %w", b.topic, err)
	for i := range b.entries {
		b.entries[i].done(Receipt{}, err)
	}
}

// stored tells the results of a request that a broker took. A one-way one has no answer.
func (b *batch) stored(target cluster.Target, answer *wire.Command) {
	receipt, code := Receipt{Broker: target.Broker, Queue: int(target.ID)}, wire.Success
	if answer != nil {
		args := answer.Args()
		if receipt.Offset, code = args.Int64("queueOffset"), answer.Code; args.Err() != nil && code == wire.Success {
			b.fail(fmt.Errorf("%s took the message, but its answer is malformed: %w", target.Address, args.Err()))
			return
		}
	}
	if b.alone {
		b.answer = answer
	}
	if b.held {
		receipt.Offset = noOffset
	}
	for i := range b.entries {
		e := &b.entries[i]
		if receipt.ID = e.id; code == wire.Success {
			e.done(receipt, nil)
		} else {
			e.done(Receipt{}, &UnconfirmedError{Receipt: receipt, Code: int(code)})
		}
		receipt.Offset++
	}
}
