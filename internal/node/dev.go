package node

import (
	"context"
	"log/slog"
	"time"

	"github.com/apogee-mq/apogee/internal/config"
)

const (
	loopback = "127.0.0.1"
	// devDiskPercent spares a developer's crowded disk the limits meant for a server's.
	devDiskPercent = 98
)

// Dev configures a cluster in one process, on loopback.
type Dev struct {
	Dir string
	// A port of 0 means any that is free.
	NameServerPort, BrokerPort int
	Logger                     *slog.Logger
}

// Cluster is a running Dev.
type Cluster struct {
	nameServer *NameServer
	broker     *Broker
}

// StartDev starts a name server and a broker, and returns once they can be used.
func StartDev(dev Dev) (*Cluster, error) {
	if dev.Logger == nil {
		dev.Logger = slog.New(slog.DiscardHandler)
	}
	listener, err := listen(loopback, dev.NameServerPort)
	if err != nil {
		return nil, err
	}
	c := &Cluster{nameServer: serveNames(config.DefaultNameServer(), listener, 0, dev.Logger)}

	settings := config.DefaultBroker()
	settings.Identity.Name = "broker-a"
	settings.Network.BindAddress, settings.Network.ListenPort = loopback, dev.BrokerPort
	settings.Network.NameServers = []string{c.nameServer.Address}
	settings.Storage.Dir = dev.Dir
	settings.Storage.MaxDiskUsedPercent, settings.Storage.FullDiskPercent = devDiskPercent, devDiskPercent
	if c.broker, err = StartBroker(settings, dev.Logger); err != nil {
		c.nameServer.Close()
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if err := c.broker.AwaitRegistration(ctx); err != nil {
		_ = c.Close() // the first error says more
		return nil, err
	}
	return c, nil
}

// NameServerAddr returns the address to give to clients.
func (c *Cluster) NameServerAddr() string { return c.nameServer.Address }

// BrokerAddr returns the broker's address.
func (c *Cluster) BrokerAddr() string { return c.broker.Address }

// Failed is closed when a fault of the disk has stopped the broker. Close says why.
func (c *Cluster) Failed() <-chan struct{} { return c.broker.Failed() }

// Close stops the cluster.
func (c *Cluster) Close() error {
	defer c.nameServer.Close()
	return c.broker.Close()
}
