package load

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/apogee-mq/apogee/internal/wire"
)

// A Shape is a number of connections, each with a number of sends in flight.
type Shape struct{ Connections, InFlight int }

// SendFor sends for d, spread evenly over the queues, and awaits every reply.
func (t *Topic) SendFor(ctx context.Context, shape Shape, d time.Duration) (Tally, error) {
	var over atomic.Bool
	defer time.AfterFunc(d, func() { over.Store(true) }).Stop()
	return t.send(ctx, shape, func() bool { return !over.Load() })
}

// SendCount sends until exactly count messages have been acknowledged.
func (t *Topic) SendCount(ctx context.Context, shape Shape, count int) (total Tally, err error) {
	for total.Messages < count && err == nil {
		var tally Tally
		tally, err = t.send(ctx, shape, countdown(count-total.Messages))
		total.add(tally)
	}
	return total, err
}

// SendOne makes one attempt at one send.
func (t *Topic) SendOne(ctx context.Context) (Tally, error) {
	return t.send(ctx, Shape{1, 1}, countdown(1))
}

func countdown(n int) func() bool {
	var calls atomic.Int64
	return func() bool { return calls.Add(1) <= int64(n) }
}

// send asks more before each send.
func (t *Topic) send(ctx context.Context, shape Shape, more func() bool) (Tally, error) {
	return onLinks(ctx, t.broker, shape.Connections, func(l *link, index int) (tally Tally, err error) {
		w := t.newWindow(shape.InFlight, index)
		var out []byte
		for {
			for out = out[:0]; len(w.free) > 0 && more(); {
				out = w.appendSend(out, t.lastID.Add(1))
			}
			if len(w.free) == shape.InFlight {
				return tally, nil
			}
			if len(out) > 0 {
				if _, err := l.Write(out); err != nil {
					return tally, err
				}
			}
			// Take every reply that has arrived, so that their successors share a write.
			for first := true; first || !l.drained(); first = false {
				reply, err := l.read()
				if err != nil {
					return tally, err
				}
				ack, err := w.release(reply.Opaque)
				if err != nil {
					return tally, err
				}
				if err := t.settle(ack, reply, &tally); err != nil {
					return tally, err
				}
			}
		}
	})
}

// settle enters the reply to a send in the ledger and the tally. Refusals that
// load can cause are counted; any other is an error.
func (t *Topic) settle(ack Ack, reply *wire.Command, tally *Tally) error {
	if reply.Code == wire.Success {
		args := reply.Args()
		if ack.Offset = args.Int64("queueOffset"); args.Err() != nil {
			return fmt.Errorf("reply to a send: %w", args.Err())
		}
		tally.Messages++
		return t.Record(ack)
	}
	tally.Refused++
	switch reply.Code {
	case wire.SystemBusy, wire.Unavailable:
	case wire.FlushDiskTimeout, wire.SlaveUnavailable, wire.FlushSlaveTimeout:
		t.Doubt(1)
	default:
		return fmt.Errorf("send: %w", reply.Err())
	}
	return nil
}
