package load

import (
	"context"
	"errors"
	"sync"
	"time"
)

// A Crowd says how the listeners of an Audience behave. The zero value only pulls.
type Crowd struct {
	// Members puts each listener in a consumer group of its own.
	Members bool
	// Trimmed lets retention overtake a listener. What it misses counts as refused.
	Trimmed bool
}

// An Audience is a listener for each queue of a topic: a connection that keeps a
// pull parked there.
type Audience struct {
	topic     *Topic
	over      context.Context // its cause is the first listener's failure
	stop      context.CancelCauseFunc
	listeners sync.WaitGroup
	// outcomes has true for each message that was read, and false for one that was missed.
	outcomes chan bool
}

// burst is how many messages Feed has on their way at a time.
const burst = 64

// Gather connects an audience at the ends of the queues. It outlives ctx: close it.
func (t *Topic) Gather(ctx context.Context, crowd Crowd) (*Audience, error) {
	ends, err := t.awaitEnds(ctx, t.broker)
	if err != nil {
		return nil, err
	}
	a := &Audience{topic: t, outcomes: make(chan bool, burst)}
	a.over, a.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, func() { a.stop(context.Cause(ctx)) })()
	for queue, end := range ends {
		if err := a.seat(crowd, queue, end); err != nil {
			a.Close()
			return nil, err
		}
	}
	return a, nil
}

func (a *Audience) seat(crowd Crowd, queue int, offset int64) error {
	conn, err := dial(a.over, a.topic.broker, smallBuffer)
	if err != nil {
		return err
	}
	context.AfterFunc(a.over, func() { conn.Close() })
	l := listener{cursor: cursor{link: conn, topic: a.topic, queue: queue, offset: offset, wait: pullWait}, Crowd: crowd, outcomes: a.outcomes}
	if err := l.join(); err != nil {
		return err
	}
	a.listeners.Go(func() { a.stop(l.listen()) })
	return nil
}

// Close disconnects the listeners.
func (a *Audience) Close() {
	a.stop(errors.New("the audience has left"))
	a.listeners.Wait()
}

// Feed sends bursts to one queue after another for d, each when the last has been
// read, and no more than perSecond messages unless that is 0. It counts those read.
func (a *Audience) Feed(ctx context.Context, d time.Duration, perSecond int) (Tally, error) {
	t := a.topic
	return onLinks(ctx, t.broker, 1, func(l *link, _ int) (tally Tally, err error) {
		w := t.newWindow(burst, int(t.lastID.Load()), plain)
		var out []byte
		for began, sent := time.Now(), 0; err == nil && time.Since(began) < d; sent += burst {
			if perSecond > 0 {
				time.Sleep(time.Until(began.Add(time.Duration(sent) * time.Second / time.Duration(perSecond))))
			}
			for out = out[:0]; len(w.free) > 0; {
				out = w.appendSend(out, t.lastID.Add(1))
			}
			if _, err = l.Write(out); err == nil {
				err = a.await(ctx, l, w, &tally)
			}
		}
		return tally, err
	})
}

// await returns once a burst has been acknowledged and read.
func (a *Audience) await(ctx context.Context, l *link, w *window, tally *Tally) error {
	var sends Tally
	for range burst {
		reply, err := l.read()
		if err != nil {
			return err
		}
		ack, err := w.release(reply.Opaque)
		if err == nil {
			err = a.topic.settle(ack, form{}, reply, &sends)
		}
		if err != nil {
			return err
		}
	}
	tally.Refused += sends.Refused
	for range sends.Messages {
		select {
		case read := <-a.outcomes:
			if read {
				tally.Messages++
			} else {
				tally.Refused++
			}
		case <-a.over.Done():
			return context.Cause(a.over)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
