package cluster

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"

	"github.com/apogee-mq/apogee/internal/remoting"
	"github.com/apogee-mq/apogee/internal/wire"
)

// pool keeps a connection to each address, dialed on first use. A server that
// does not answer a dial delays only the calls to it.
type pool struct {
	open    context.Context // ends with close
	cancel  context.CancelFunc
	dialing sync.WaitGroup

	mu    sync.Mutex
	dials map[string]*dial
}

// dial is one attempt to connect, shared by the calls that need it.
type dial struct {
	done chan struct{} // closed once conn or err is set
	conn *remoting.Conn
	err  error
}

func newPool() *pool {
	open, cancel := context.WithCancel(context.Background())
	return &pool{open: open, cancel: cancel, dials: map[string]*dial{}}
}

func (p *pool) call(ctx context.Context, address string, req *wire.Command) (*wire.Command, error) {
	d := p.dialFor(address)
	if d == nil {
		return nil, ErrClosed
	}
	resp, err := d.call(ctx, address, req)
	if err != nil && p.open.Err() != nil {
		return nil, ErrClosed
	}
	return resp, err
}

// dialFor returns a dial that is under way or alive, or nil after close.
func (p *pool) dialFor(address string) *dial {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open.Err() != nil {
		return nil
	}
	if d := p.dials[address]; d != nil && !d.spent() {
		return d
	}
	d := &dial{done: make(chan struct{})}
	p.dials[address] = d
	p.dialing.Go(func() {
		defer close(d.done)
		ctx, cancel := context.WithTimeout(p.open, callTimeout)
		defer cancel()
		d.conn, d.err = remoting.Dial(ctx, new(net.Dialer), bracketed(address), nil)
	})
	return d
}

// bracketed makes dialable the bare IPv6 addresses that stock brokers advertise.
func bracketed(address string) string {
	colon := strings.LastIndexByte(address, ':')
	if colon < 0 || address[0] == '[' {
		return address
	}
	return net.JoinHostPort(address[:colon], address[colon+1:])
}

func (p *pool) close() {
	p.mu.Lock()
	p.cancel()
	dials := p.dials
	p.dials = nil
	p.mu.Unlock()
	p.dialing.Wait()
	for _, d := range dials {
		if d.conn != nil {
			d.conn.Close()
		}
	}
}

func (d *dial) call(ctx context.Context, address string, req *wire.Command) (*wire.Command, error) {
	select {
	case <-d.done:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return nil, fmt.Errorf("nothing was sent to %s: %w", address, ctx.Err())
	}
	if d.err != nil {
		return nil, d.err
	}
	return d.conn.Call(ctx, req)
}

func (d *dial) spent() bool {
	return isClosed(d.done) && (d.err != nil || isClosed(d.conn.Done()))
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
