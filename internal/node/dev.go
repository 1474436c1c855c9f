package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/apogee-mq/apogee/internal/config"
	"github.com/apogee-mq/apogee/internal/wire"
)

const (
	loopback = "127.0.0.1"
	// devDiskPercent spares a developer's crowded disk the limits meant for a server's.
	devDiskPercent = 98
	devPortStep    = 10
	maxDevMasters  = 26
	maxDevSlaves   = 8
)

// Dev configures a cluster in one process, on loopback.
type Dev struct {
	Dir string // each broker has a folder in it
	// BrokerPort is the first broker's; the others follow in steps of ten. A port of 0
	// means any that is free.
	NameServerPort, BrokerPort int
	// Masters is how many groups there are, at least one; each has Slaves slaves.
	Masters, Slaves int
	Sync            bool // whether masters wait for their slaves
	Logger          *slog.Logger
}

// DevBroker is one broker of a Cluster.
type DevBroker struct {
	*Broker
	config.Identity
}

// Cluster is a running Dev.
type Cluster struct {
	nameServer *NameServer
	brokers    []DevBroker // each master before its slaves

	failed     chan struct{}
	noteFailed func()
}

func (dev Dev) check() error {
	switch {
	case dev.Masters > maxDevMasters || dev.Slaves < 0 || dev.Slaves > maxDevSlaves:
		return fmt.Errorf("a dev cluster has 1 to %d masters, with 0 to %d slaves each", maxDevMasters, maxDevSlaves)
	case dev.Sync && dev.Slaves == 0:
		return errors.New("a synchronous master stores nothing without a slave; ask for at least one")
	}
	return nil
}

// StartDev starts a name server and the brokers, and returns once they can be used.
func StartDev(dev Dev) (*Cluster, error) {
	if dev.Logger == nil {
		dev.Logger = slog.New(slog.DiscardHandler)
	}
	if err := dev.check(); err != nil {
		return nil, err
	}
	settings := config.DefaultNameServer()
	settings.BindAddress, settings.ListenPort = loopback, dev.NameServerPort
	nameServer, err := StartNameServer(settings, dev.Logger, WithoutWarmup())
	if err != nil {
		return nil, err
	}
	c := &Cluster{nameServer: nameServer, failed: make(chan struct{})}
	c.noteFailed = sync.OnceFunc(func() { close(c.failed) })
	for i := 0; i < max(dev.Masters, 1)*(1+dev.Slaves) && err == nil; i++ {
		err = c.add(dev, i)
	}
	if err == nil {
		err = c.awaitReady(dev.Slaves)
	}
	if err != nil {
		_ = c.Close() // the first error says more
		return nil, err
	}
	return c, nil
}

func (c *Cluster) add(dev Dev, i int) error {
	settings := config.DefaultBroker()
	who := &settings.Identity
	who.Name, who.ID = fmt.Sprintf("broker-%c", 'a'+i/(1+dev.Slaves)), int64(i%(1+dev.Slaves))
	settings.Network.BindAddress, settings.Network.NameServers = loopback, []string{c.nameServer.Address}
	if settings.Network.ListenPort = dev.BrokerPort; dev.BrokerPort != 0 {
		settings.Network.ListenPort += i * devPortStep
	}
	settings.Messaging.Trace = true
	settings.Replication.Synchronous = dev.Sync && who.ID == 0
	name := fmt.Sprintf("%s-%d", who.Name, who.ID)
	settings.Storage.Dir = filepath.Join(dev.Dir, name)
	settings.Storage.MaxDiskUsedPercent, settings.Storage.FullDiskPercent = devDiskPercent, devDiskPercent
	started, err := StartBroker(settings, dev.Logger.With("broker", name))
	if err != nil {
		return err
	}
	c.brokers = append(c.brokers, DevBroker{started, *who})
	go func() {
		<-started.Failed() // which Close brings about too
		c.noteFailed()
	}()
	return nil
}

func (c *Cluster) awaitReady(slaves int) error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*restoreWait)
	defer cancel()
	for _, b := range c.brokers {
		err := b.AwaitRegistration(ctx)
		for err == nil && b.ID == 0 && countInSync(b.Status()) < slaves {
			time.Sleep(time.Millisecond)
			err = ctx.Err()
		}
		if err != nil {
			return fmt.Errorf("%s did not become ready (%s): %w", b.Name, cmp.Or(b.Status().Problem, "see its slaves"), err)
		}
	}
	return nil
}

func countInSync(status wire.BrokerStatus) (n int) {
	for _, slave := range status.Slaves {
		if slave.InSync {
			n++
		}
	}
	return n
}

// NameServerAddr returns the address to give to clients.
func (c *Cluster) NameServerAddr() string { return c.nameServer.Address }

// BrokerAddr returns the first master's address.
func (c *Cluster) BrokerAddr() string { return c.brokers[0].Address }

// Brokers returns the brokers, each master before its slaves.
func (c *Cluster) Brokers() []DevBroker { return c.brokers }

// Failed is closed when a broker cannot go on. Close says why.
func (c *Cluster) Failed() <-chan struct{} { return c.failed }

// Close stops the cluster.
func (c *Cluster) Close() (err error) {
	defer c.nameServer.Close()
	for _, b := range c.brokers {
		err = errors.Join(err, b.Close())
	}
	return err
}
