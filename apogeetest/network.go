package apogeetest

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// network carries the nodes' connections. Across a cut it holds bytes back, and
// the news that a connection has closed, as a network that drops packets does.
type network struct {
	ctx    context.Context
	stop   context.CancelFunc
	relays sync.WaitGroup

	mu           sync.Mutex
	reservations []net.Conn
	owners       map[string]*Node // by address
	sides        map[*Node]int
	isolated     map[*Node]bool
	changed      chan struct{} // closed when one of the two above does
}

func newNetwork() *network {
	n := &network{owners: map[string]*Node{}, isolated: map[*Node]bool{}, changed: make(chan struct{})}
	n.ctx, n.stop = context.WithCancel(context.Background())
	return n
}

func (n *network) close() {
	n.stop()
	n.relays.Wait()
	for _, conn := range n.reservations {
		conn.Close()
	}
}

func (n *network) change(apply func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	apply()
	close(n.changed)
	n.changed = make(chan struct{})
}

func (n *network) owner(address string) *Node {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.owners[address]
}

// joins reports whether a reaches b, where nil stands for the clients.
func (n *network) joins(a, b *Node) (joined bool, changed <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	apart := n.sides[a] != n.sides[b] && n.sides[a] != 0 && n.sides[b] != 0
	return a == b || !apart && !n.isolated[a] && !n.isolated[b], n.changed
}

func (n *network) awaitJoined(ctx context.Context, a, b *Node) error {
	for {
		joined, changed := n.joins(a, b)
		if joined {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// adapter plugs one life of a node into the network.
type adapter struct {
	network *network
	node    *Node
	life    context.Context
	unplug  context.CancelFunc
	crashed atomic.Bool
}

func (n *network) plug(node *Node) *adapter {
	a := &adapter{network: n, node: node}
	a.life, a.unplug = context.WithCancel(n.ctx)
	return a
}

// crash silences the node before it unplugs it. Its connections close one by one, and it
// must not tell the last of them what it makes of losing the first.
func (a *adapter) crash() {
	a.crashed.Store(true)
	a.unplug()
}

func (a *adapter) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	peer := a.network.owner(address)
	if err := a.life.Err(); err != nil {
		return nil, err
	}
	if err := a.network.awaitJoined(ctx, a.node, peer); err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	socket, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return a.relay(socket, peer), nil
}

func (a *adapter) listen(network, address string) (net.Listener, error) {
	inner, err := net.Listen(network, address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(a.life, func() { inner.Close() })
	return listener{inner, a}, nil
}

type listener struct {
	net.Listener
	adapter *adapter
}

// Accept takes every peer for a client: between nodes, the one that dials sees to cuts.
func (l listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.adapter.relay(socket, nil), nil
}

// relayed is a node's end of a relay. Being a pipe, it keeps deadlines during a cut.
type relayed struct {
	net.Conn
	socket net.Conn
}

func (c relayed) LocalAddr() net.Addr  { return c.socket.LocalAddr() }
func (c relayed) RemoteAddr() net.Addr { return c.socket.RemoteAddr() }

// A pipe refuses a deadline once the other end has closed. A socket takes it, and
// its reader goes on to use what it has buffered.
func (c relayed) SetDeadline(t time.Time) error      { _ = c.Conn.SetDeadline(t); return nil }
func (c relayed) SetReadDeadline(t time.Time) error  { _ = c.Conn.SetReadDeadline(t); return nil }
func (c relayed) SetWriteDeadline(t time.Time) error { _ = c.Conn.SetWriteDeadline(t); return nil }

func (a *adapter) relay(socket net.Conn, peer *Node) net.Conn {
	n := a.network
	inner, outer := net.Pipe()
	pump := func(to, from net.Conn) {
		defer to.Close()
		for buffer := make([]byte, 32<<10); ; {
			size, err := from.Read(buffer)
			tooLate := a.crashed.Load()
			if n.awaitJoined(n.ctx, a.node, peer) != nil || err != nil || tooLate {
				return
			}
			if _, err := to.Write(buffer[:size]); err != nil {
				return
			}
		}
	}
	n.relays.Go(func() {
		defer context.AfterFunc(n.ctx, func() { socket.Close() })()
		defer context.AfterFunc(a.life, func() { outer.Close() })()
		var inbound sync.WaitGroup
		inbound.Go(func() { pump(outer, socket) })
		pump(socket, outer)
		inbound.Wait()
	})
	return relayed{inner, socket}
}
