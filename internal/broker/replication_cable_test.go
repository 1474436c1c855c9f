package broker_test

import (
	"context"
	"errors"
	"net"
	"sync"
)

// cable carries connections, and can hold their bytes back or break them.
type cable struct {
	mu      sync.Mutex
	conns   []net.Conn
	broken  bool
	stalled chan struct{} // closed when bytes flow again
}

func (c *cable) stall() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stalled == nil {
		c.stalled = make(chan struct{})
	}
}

func (c *cable) cut()  { c.set(true) }
func (c *cable) mend() { c.set(false) }

func (c *cable) set(broken bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.broken = broken; broken {
		for _, conn := range c.conns {
			conn.Close()
		}
		c.conns = nil
	}
	if c.stalled != nil {
		close(c.stalled)
		c.stalled = nil
	}
}

var errCableCut = errors.New("the cable is cut")

func (c *cable) carry(conn net.Conn) (net.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.broken {
		conn.Close()
		return nil, errCableCut
	}
	c.conns = append(c.conns, conn)
	return carried{conn, c}, nil
}

type carried struct {
	net.Conn
	cable *cable
}

func (c carried) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.cable.mu.Lock()
	stalled := c.cable.stalled
	c.cable.mu.Unlock()
	if stalled != nil {
		<-stalled
	}
	c.cable.mu.Lock()
	defer c.cable.mu.Unlock()
	if c.cable.broken {
		return 0, errCableCut
	}
	return n, err
}

type cabledListener struct {
	net.Listener
	cable *cable
}

func (l cabledListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if conn, err := l.cable.carry(conn); err == nil {
			return conn, nil
		}
	}
}

// cabledDialer picks a cable by the address.
type cabledDialer func(address string) *cable

func (pick cabledDialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return pick(address).carry(conn)
}
