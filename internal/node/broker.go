package node

import (
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strconv"
	"time"

	"github.com/apogee-mq/apogee/internal/broker"
	"github.com/apogee-mq/apogee/internal/config"
	"github.com/apogee-mq/apogee/internal/disk"
	"github.com/apogee-mq/apogee/internal/store"
)

const (
	// vipOffset is how far below the main port Java clients expect a second one.
	vipOffset = 2
	// freePortTries bounds the search for a free port whose VIP port is free too.
	freePortTries = 20
)

// Broker is a running broker.
type Broker struct {
	*broker.Broker
	// Address is what clients are told to dial.
	Address string
}

// StartBroker starts a broker. It takes its ports first, so that it touches no file
// if one is taken.
func StartBroker(c config.Broker, logger *slog.Logger) (*Broker, error) {
	host, ip, err := advertised(c.Network)
	if err != nil {
		return nil, err
	}
	main, vip, err := listenWithVIP(c.Network.BindAddress, c.Network.ListenPort)
	if err != nil {
		return nil, err
	}
	port := main.Addr().(*net.TCPAddr).Port
	address := net.JoinHostPort(host, strconv.Itoa(port))
	running, err := broker.Start(broker.Config{
		Identity:    broker.Identity{Cluster: c.Identity.Cluster, Name: c.Identity.Name, Address: address, StoreHost: netip.AddrPortFrom(ip, uint16(port))},
		Messaging:   broker.Messaging(c.Messaging),
		Store:       storeConfig(c.Storage, logger),
		NameServers: c.Network.NameServers, RegisterInterval: c.Network.RegisterInterval, IdleTimeout: c.Network.IdleTimeout,
		Logger: logger,
	}, main, vip)
	if err != nil {
		main.Close()
		vip.Close()
		return nil, err
	}
	return &Broker{running, address}, nil
}

func storeConfig(c config.Storage, logger *slog.Logger) store.Config {
	return store.Config{
		FS: disk.OS, Dir: c.Dir, LogDir: c.LogDir, SegmentSize: c.SegmentSize,
		SyncFlush: c.SyncFlush, FlushInterval: c.FlushInterval, CommitTimeout: c.FlushTimeout,
		Retention: store.Retention{
			MaxAge: c.Retention, Hours: c.DeleteHours, Interval: c.CleanInterval,
			FillingPercent: c.MaxDiskUsedPercent, FullPercent: c.FullDiskPercent, DeleteUnread: c.DeleteUnread,
		},
		Now: time.Now, Logger: logger,
	}
}

func listenWithVIP(host string, port int) (main, vip net.Listener, err error) {
	for try := 1; ; try++ {
		if main, err = listen(host, port); err != nil {
			return nil, nil, err
		}
		if vip, err = listen(host, main.Addr().(*net.TCPAddr).Port-vipOffset); err == nil {
			return main, vip, nil
		}
		main.Close()
		if port != 0 || try == freePortTries {
			return nil, nil, fmt.Errorf("a broker also needs the port %d below its own: %w", vipOffset, err)
		}
	}
}
