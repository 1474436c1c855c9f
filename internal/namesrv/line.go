package namesrv

import (
	"context"
	"errors"
	"sync"

	"github.com/apogee-mq/apogee/internal/remoting"
	"github.com/apogee-mq/apogee/internal/wire"
)

var errUnreachable = errors.New("no name server is reachable")

// connection is a link's connection, once the name server has answered on it.
type connection struct {
	*remoting.Conn
	native bool // the name server is Apogee's
}

// call turns a refusal into a *wire.Error.
func (c connection) call(ctx context.Context, req *wire.Command) (*wire.Command, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	resp, err := c.Call(ctx, req)
	if err != nil {
		return nil, err
	}
	return resp, resp.Err()
}

// line lends a link's connection to the broker's questions, which then do not
// wait for its registrations.
type line struct {
	dialed     chan struct{} // closed once the first dial has succeeded or failed
	markDialed func()

	mu     sync.Mutex
	conn   connection // zero while there is none
	frozen bool       // a question has timed out, and has had no answer since
	master Replica    // as the last registration's response named it
}

func newLine() *line {
	dialed := make(chan struct{})
	return &line{dialed: dialed, markDialed: sync.OnceFunc(func() { close(dialed) })}
}

func (n *line) set(conn connection) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conn, n.frozen = conn, false
	n.markDialed()
}

func (n *line) setMaster(master Replica) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.master = master
}

func (n *line) lastMaster() Replica {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.master
}

// open returns the connection, if the name server is worth asking.
func (n *line) open(ctx context.Context) (conn connection, ok bool) {
	n.mu.Lock()
	frozen := n.frozen
	n.mu.Unlock()
	if frozen {
		return conn, false
	}
	select {
	case <-n.dialed:
	case <-ctx.Done():
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.conn.Conn == nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		n.frozen = true // until the dial ends
	}
	return n.conn, n.conn.Conn != nil && ctx.Err() == nil
}

// ask is for questions that a name server answers at once. One that lets ctx's
// deadline pass counts as frozen until that answer comes or the connection ends.
func (n *line) ask(ctx context.Context, conn connection, req *wire.Command) (*wire.Command, error) {
	var (
		resp *wire.Command
		err  error
		over bool // guarded by n.mu
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		resp, err = conn.Call(context.WithoutCancel(ctx), req)
		n.mu.Lock()
		defer n.mu.Unlock()
		over, n.frozen = true, false
	}()
	select {
	case <-done:
		if err != nil {
			return nil, err
		}
		return resp, resp.Err()
	case <-ctx.Done():
		n.mu.Lock()
		defer n.mu.Unlock()
		if !over && n.conn == conn && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			n.frozen = true
		}
		return nil, ctx.Err()
	}
}
