package apogeetest

import (
	"context"
	"fmt"
	"sync"

	"github.com/apogee-mq/apogee/internal/disk"
	"github.com/apogee-mq/apogee/internal/node"
)

// Node is a name server or a broker. It keeps its address and its data across restarts.
type Node struct {
	cluster *Cluster
	name    string
	group   string // "" for a name server
	port    int
	launch  func(options ...node.Option) (life, error)

	mu   sync.Mutex
	life life // zero while it is stopped
}

// life is one run of a node.
type life struct {
	adapter *adapter
	broker  *node.Broker // nil for a name server
	close   func() error
}

// Addr returns the host:port that clients dial.
func (n *Node) Addr() string { return addressOf(n.port) }

// String returns a name such as namesrv-0 or broker-a-1.
func (n *Node) String() string { return n.name }

// Stop shuts the node down in good order, if it is running. An error says that
// a broker had failed, or could not close its store.
func (n *Node) Stop() error { return n.end(false) }

// Kill stops the node as others see a crash: its connections close with no last
// word to clients, name servers or replicas. Its store is left intact.
func (n *Node) Kill() { _ = n.end(true) } // a crash has no outcome

// Isolate cuts the node off from clients and nodes until [Cluster.Heal]. To
// them it seems to hang: connections stay open, and nothing is answered.
func (n *Node) Isolate() {
	network := n.cluster.network
	network.change(func() { network.isolated[n] = true })
}

// Restart stops the node if it is running, and starts it again. It returns once
// the node serves and the routes have settled, as for [Cluster.AwaitRoutes]. If
// ctx ends first the node keeps trying: a master may be waiting for a slave.
func (n *Node) Restart(ctx context.Context) error {
	if err := n.Stop(); err != nil {
		return err
	}
	if err := n.start(); err != nil {
		return err
	}
	if err := n.awaitServing(ctx); err != nil {
		return err
	}
	if err := n.awaitElectable(ctx); err != nil {
		return err
	}
	return n.cluster.AwaitRoutes(ctx)
}

func (n *Node) start(options ...node.Option) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	adapter := n.cluster.network.plug(n)
	if adapter.life.Err() != nil {
		return fmt.Errorf("cannot start %s: the cluster is closed", n)
	}
	started, err := n.launch(append(options, node.WithDialer(adapter), node.WithListen(adapter.listen), node.WithFS(unsyncedFS{disk.OS}))...)
	if err != nil {
		adapter.unplug()
		return fmt.Errorf("cannot start %s: %w", n, err)
	}
	started.adapter = adapter
	n.life = started
	return nil
}

func (n *Node) end(abruptly bool) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	ending := n.life
	if ending.close == nil {
		return nil
	}
	n.life = life{}
	defer ending.adapter.unplug()
	if abruptly {
		ending.adapter.crash()
	}
	if err := ending.close(); err != nil {
		return fmt.Errorf("%s: %w", n, err)
	}
	return nil
}

func (n *Node) current() (_ life, running bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.life, n.life.close != nil
}

func (n *Node) awaitServing(ctx context.Context) error {
	if life, _ := n.current(); life.broker != nil {
		if err := life.broker.AwaitRegistration(ctx); err != nil {
			return fmt.Errorf("%s does not serve (%s): %w", n, life.broker.Status().Problem, err)
		}
	}
	return nil
}
