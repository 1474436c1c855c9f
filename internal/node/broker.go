package node

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strconv"
	"time"

	"github.com/apogee-mq/apogee/internal/broker"
	"github.com/apogee-mq/apogee/internal/broker/txn"
	"github.com/apogee-mq/apogee/internal/config"
	"github.com/apogee-mq/apogee/internal/store"
	"github.com/apogee-mq/apogee/internal/wire"
)

const (
	// vipOffset is how far below the main port Java clients expect a second one.
	vipOffset = 2
	// freePortTries bounds the search for a free port whose VIP port is free too.
	freePortTries = 20
	// restoreWait is how long a starting master waits for slaves that may have more.
	restoreWait = 10 * time.Second
)

// Broker is a running broker.
type Broker struct {
	*broker.Broker
	// Address is what clients are told to dial.
	Address string
}

// StartBroker starts a broker. It takes its ports first, so that it touches no file
// if one is taken.
func StartBroker(c config.Broker, logger *slog.Logger, options ...Option) (*Broker, error) {
	p := newPlatform(logger, options)
	host, ip, err := advertised(c.Network)
	if err != nil {
		return nil, err
	}
	main, vip, err := p.listenWithVIP(c.Network.BindAddress, c.Network.ListenPort)
	if err != nil {
		return nil, err
	}
	port := portOf(main)
	address := net.JoinHostPort(host, strconv.Itoa(port))
	replication, err := p.replicationConfig(c, host)
	var running *broker.Broker
	if err == nil {
		running, err = broker.Start(broker.Config{
			Identity: broker.Identity{
				Cluster: c.Identity.Cluster, Name: c.Identity.Name, ID: c.Identity.ID,
				Address: address, StoreHost: netip.AddrPortFrom(ip, uint16(port)),
			},
			Messaging: messagingConfig(c.Messaging), Replication: replication, Store: p.storeConfig(c.Storage),
			Closed:      ^wire.Perm(c.Permission),
			NameServers: c.Network.NameServers, ParseNameServers: config.ParseNameServers,
			RegisterInterval: c.Network.RegisterInterval, IdleTimeout: c.Network.IdleTimeout,
			Dialer: p.dialer, Logger: logger,
		}, main, vip)
	}
	if err != nil {
		for _, listener := range []net.Listener{main, vip, replication.Listener} {
			if listener != nil {
				listener.Close()
			}
		}
		return nil, err
	}
	return &Broker{running, address}, nil
}

// replicationConfig also takes the replication port of a broker that is, or may become, a master.
func (p platform) replicationConfig(c config.Broker, host string) (r broker.Replication, err error) {
	r = broker.Replication{
		Synchronous: c.Replication.Synchronous, MinInSync: c.Replication.MinInSync, RestoreWait: restoreWait,
		MasterAddress: c.Replication.MasterAddress, SlaveRead: c.Replication.SlaveRead,
		SlaveReadLag: totalMemory() / 100 * int64(c.Replication.SlaveReadLagPercent),
	}
	if c.Identity.ID != 0 && len(c.Replication.Controllers) == 0 {
		return r, nil
	}
	port := c.Replication.ListenPort
	if port == 0 && c.Network.ListenPort != 0 {
		port = c.Network.ListenPort + 1
	}
	if r.Listener, err = p.listen(c.Network.BindAddress, port); err != nil {
		return r, fmt.Errorf("a master also needs a port for its slaves (haListenPort): %w", err)
	}
	r.Address = net.JoinHostPort(cmp.Or(c.Replication.AdvertisedHost, host), strconv.Itoa(portOf(r.Listener)))
	return r, nil
}

func messagingConfig(c config.Messaging) broker.Messaging {
	m := broker.Messaging{
		MaxMessageSize: c.MaxMessageSize, AutoCreateTopics: c.AutoCreateTopics, AutoCreateGroups: c.AutoCreateGroups,
		DefaultTopicQueues: c.DefaultTopicQueues, DelayLevels: c.DelayLevels, ClientTimeout: c.ClientTimeout,
		MaxTimerDelay: c.MaxTimerDelay, Recall: c.Recall, SQL: c.SQL, Transactions: txn.Rules(c.Transactions),
	}
	if c.Trace {
		m.TraceTopic = c.TraceTopic
	}
	return m
}

func (p platform) storeConfig(c config.Storage) store.Config {
	return store.Config{
		FS: p.fs, Dir: c.Dir, LogDir: c.LogDir, SegmentSize: c.SegmentSize,
		SyncFlush: c.SyncFlush, FlushInterval: c.FlushInterval, CommitTimeout: c.FlushTimeout,
		Retention: store.Retention{
			MaxAge: c.Retention, Hours: c.DeleteHours, Interval: c.CleanInterval,
			FillingPercent: c.MaxDiskUsedPercent, FullPercent: c.FullDiskPercent, DeleteUnread: c.DeleteUnread,
		},
		Now: time.Now, Logger: p.logger,
	}
}

func (p platform) listenWithVIP(host string, port int) (main, vip net.Listener, err error) {
	for try := 1; ; try++ {
		if main, err = p.listen(host, port); err != nil {
			return nil, nil, err
		}
		if vip, err = p.listen(host, portOf(main)-vipOffset); err == nil {
			return main, vip, nil
		}
		main.Close()
		if port != 0 || try == freePortTries {
			return nil, nil, fmt.Errorf("a broker also needs the port %d below its own: %w", vipOffset, err)
		}
	}
}
