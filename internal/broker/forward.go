package broker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee-mq/apogee/internal/remoting"
	"github.com/apogee-mq/apogee/internal/wire"
)

const (
	maxForwarded   = 4096
	forwardTimeout = 2500 * time.Millisecond // clients wait 3 s
)

// forwarded are the requests that change or read what only the master knows for sure.
var forwarded = []wire.Code{
	wire.QueryOffset, wire.CommitOffset, wire.SendBack, wire.EndTransaction, wire.LockQueues, wire.UnlockQueues,
	wire.ViewMessage, wire.QueryMessages, // whose answers name the master
}

// forwarder passes requests from a slave to its master. For up to 30 s after a
// master's return, clients' routes still show the slave in its place.
type forwarder struct {
	dialer remoting.Dialer
	master atomic.Pointer[string] // empty while the slave is not linked
	slots  chan struct{}
	queue  chan forwarding
}

type forwarding struct {
	req    *wire.Command
	client *remoting.Conn
}

func newForwarder(dialer remoting.Dialer) *forwarder {
	f := &forwarder{dialer: dialer, slots: make(chan struct{}, maxForwarded), queue: make(chan forwarding, maxForwarded)}
	f.aim("")
	return f
}

func (f *forwarder) aim(master string) { f.master.Store(&master) }

// wrap leaves the slave's own handlers for when it has no master.
func (f *forwarder) wrap(own handlers) {
	for _, code := range forwarded {
		alone := own[code]
		own[code] = func(s *session, req *wire.Command) error {
			if *f.master.Load() == "" {
				return alone(s, req)
			}
			select {
			case f.slots <- struct{}{}:
				f.queue <- forwarding{req.Clone(), s.conn}
			default:
				forwarding{req, s.conn}.answer(nil, errTooManyRequests)
			}
			return nil
		}
	}
}

// start forwards until ctx ends, and returns a function that waits for that.
func (f *forwarder) start(ctx context.Context) (wait func()) {
	var running sync.WaitGroup
	running.Go(func() {
		link := masterLink{dialer: f.dialer}
		defer link.close()
		for {
			select {
			case <-ctx.Done():
				return
			case next := <-f.queue:
				finish := f.send(ctx, &link, next) // here, so that commits keep their order
				running.Go(finish)
			}
		}
	})
	return running.Wait
}

func (f *forwarder) send(ctx context.Context, link *masterLink, next forwarding) (finish func()) {
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	var await func(context.Context) (*wire.Command, error)
	conn, err := link.connect(ctx, *f.master.Load())
	if err == nil && next.req.IsOneWay() {
		conn.Notify(next.req)
	} else if err == nil {
		await = conn.Begin(next.req)
	}
	return func() {
		defer cancel()
		var resp *wire.Command
		if await != nil {
			resp, err = await(ctx)
		}
		<-f.slots
		if !next.req.IsOneWay() {
			next.answer(resp, err)
		}
	}
}

func (f forwarding) answer(resp *wire.Command, err error) {
	switch {
	case err == nil:
		resp.Opaque, resp.Encoding = f.req.Opaque, f.req.Encoding
		f.client.Respond(resp)
	case f.req.Code != wire.QueryOffset: // to which a 4.x client takes any error for "none"
		f.client.Respond(f.req.Response().Fail(wire.Errorf(wire.Unavailable, "this slave cannot reach its master: %v", err)))
	}
}

// masterLink is a connection that is dialed when it is needed.
type masterLink struct {
	dialer  remoting.Dialer
	address string
	conn    *remoting.Conn
}

func (l *masterLink) connect(ctx context.Context, address string) (_ *remoting.Conn, err error) {
	if l.conn != nil && l.address == address {
		select {
		case <-l.conn.Done():
		default:
			return l.conn, nil
		}
	}
	l.close()
	if address == "" {
		return nil, wire.Errorf(wire.Unavailable, "the link has just been lost")
	}
	l.address = address
	l.conn, err = remoting.Dial(ctx, l.dialer, address, nil)
	return l.conn, err
}

func (l *masterLink) close() {
	if l.conn != nil {
		l.conn.Close()
		l.conn = nil
	}
}
