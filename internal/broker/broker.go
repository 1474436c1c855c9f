// Package broker serves producers, consumers and tools. It wires the features in
// its subpackages to the store and the network, with a file of thin handlers for
// each family of requests.
package broker

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/apogee-mq/apogee/internal/broker/group"
	"github.com/apogee-mq/apogee/internal/broker/pull"
	"github.com/apogee-mq/apogee/internal/broker/timer"
	"github.com/apogee-mq/apogee/internal/namesrv"
	"github.com/apogee-mq/apogee/internal/remoting"
	"github.com/apogee-mq/apogee/internal/store"
)

// Config configures Start.
type Config struct {
	Identity  Identity
	Messaging Messaging
	Store     store.Config

	NameServers      []string
	RegisterInterval time.Duration
	IdleTimeout      time.Duration
	Dialer           remoting.Dialer
	Logger           *slog.Logger
}

// Identity places a broker in its cluster.
type Identity struct {
	Cluster string
	Name    string
	// Address is the host:port that clients are told to dial.
	Address string
	// StoreHost is Address resolved, for message records and ids.
	StoreHost netip.AddrPort
}

// Messaging holds the rules that producers and consumers meet.
type Messaging struct {
	MaxMessageSize     int
	AutoCreateTopics   bool
	AutoCreateGroups   bool
	DefaultTopicQueues int
	DelayLevels        []time.Duration // level 1 first
	ClientTimeout      time.Duration
}

// offsetLogInterval is how long an offset that nobody waits for stays out of the log.
const offsetLogInterval = 200 * time.Millisecond

// Broker is a running broker.
type Broker struct {
	data      *data
	server    *remoting.Server
	registrar *namesrv.Registrar
	sessions  *sessions

	stop    chan struct{}
	running sync.WaitGroup
}

// Start opens the store and serves the listeners, which it owns once it has succeeded.
func Start(config Config, listeners ...net.Listener) (*Broker, error) {
	members, locks, lot := group.NewMembers(), group.NewLocks(), pull.NewLot()
	d, err := openData(config.Store, members, lot)
	if err != nil {
		return nil, err
	}
	if err := d.takeCharge(config.Identity, config.Messaging); err != nil {
		return nil, errors.Join(err, d.store.Close())
	}
	b := &Broker{data: d, stop: make(chan struct{})}
	// The lock keeps changes out until the registrar hears of them.
	_, _ = d.store.Update(func(*store.Tx) error {
		b.registrar = namesrv.StartRegistrar(namesrv.RegistrarConfig{
			NameServers: config.NameServers, Interval: config.RegisterInterval, Dialer: config.Dialer, Logger: config.Logger,
			Cluster: config.Identity.Cluster, BrokerName: config.Identity.Name, Address: config.Identity.Address,
			Topics: d.topics.All,
		})
		d.topics.Observe(b.registrar)
		return nil
	})

	groups := groupPolicy{d.groups, d.topics, config.Messaging.AutoCreateGroups}
	sends := &sender{identity: config.Identity, rules: config.Messaging, data: d, groups: groups, locks: locks}
	routes := routeWaiter{b.registrar}
	b.sessions = newSessions(d, members, lot,
		sends.handlers(),
		(&puller{data: d, groups: groups, members: members, lot: lot}).handlers(),
		offsetHandlers{d, groups}.handlers(),
		membership{d.store, groups, members, locks, routes, config.Logger}.handlers(),
		topicAdmin{config.Identity.Name, d, routes}.handlers(),
		groupAdmin{config.Identity.Name, d, members}.handlers(),
	)
	b.server = remoting.Serve(remoting.ServerConfig{Open: b.sessions.open, IdleTimeout: config.IdleTimeout, Logger: config.Logger}, listeners...)

	b.running.Go(func() {
		timer.Deliverer{Schedule: d.schedule, Store: d.store, Now: config.Store.Now, Logger: config.Logger}.Run(b.stop)
	})
	b.every(offsetLogInterval, func() { _ = d.logOffsets() }) // the store reports its own trouble
	b.every(config.Messaging.ClientTimeout/10, func() {
		locks.Expire(time.Now())
		for _, name := range members.Expire(time.Now().Add(-config.Messaging.ClientTimeout)) {
			members.Rebalance(name)
		}
	})
	return b, nil
}

func (b *Broker) every(interval time.Duration, work func()) {
	b.running.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-b.stop:
				return
			case <-ticker.C:
				work()
			}
		}
	})
}

// AwaitRegistration waits until the name servers that can be reached have this
// broker's routes.
func (b *Broker) AwaitRegistration(ctx context.Context) error { return b.registrar.Await(ctx) }

// Failed is closed when a fault of the disk has stopped the store. Close says why.
func (b *Broker) Failed() <-chan struct{} { return b.data.store.Failed() }

// Close leaves the routes, disconnects the clients and closes the store.
func (b *Broker) Close() error {
	b.registrar.Close()
	b.server.Close()
	b.sessions.wait()
	close(b.stop)
	b.running.Wait()
	offsetsErr := b.data.logOffsets()
	if err := b.data.store.Close(); err != nil {
		return err
	}
	return offsetsErr
}
