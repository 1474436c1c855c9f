// Package node composes the server roles from their configs, and starts and stops them.
package node

import (
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"time"

	"github.com/apogee-mq/apogee/internal/config"
	"github.com/apogee-mq/apogee/internal/namesrv"
)

// warmup is how long running brokers need to find a name server that has restarted.
const warmup = 2 * time.Second

// NameServer is a running name server.
type NameServer struct {
	*namesrv.Server
	// Address is where it listens.
	Address string
}

// StartNameServer starts a name server.
func StartNameServer(c config.NameServer, logger *slog.Logger) (*NameServer, error) {
	listener, err := listen(c.BindAddress, c.ListenPort)
	if err != nil {
		return nil, err
	}
	return serveNames(c, listener, warmup, logger), nil
}

func serveNames(c config.NameServer, listener net.Listener, warmup time.Duration, logger *slog.Logger) *NameServer {
	return &NameServer{Address: listener.Addr().String(), Server: namesrv.Serve(namesrv.Config{
		BrokerTimeout: c.BrokerTimeout, ScanInterval: c.ScanInterval, IdleTimeout: c.IdleTimeout, Warmup: warmup, Logger: logger,
	}, listener)}
}

func listen(host string, port int) (net.Listener, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return nil, fmt.Errorf("%w; stop what is using the port, or choose another port or address", err)
	}
	return listener, nil
}
