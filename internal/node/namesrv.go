// Package node composes the server roles from their configs, and starts and stops them.
package node

import (
	"log/slog"

	"github.com/apogee-mq/apogee/internal/config"
	"github.com/apogee-mq/apogee/internal/namesrv"
)

// NameServer is a running name server.
type NameServer struct {
	*namesrv.Server
	// Address is where it listens.
	Address string
}

// StartNameServer starts a name server.
func StartNameServer(c config.NameServer, logger *slog.Logger, options ...Option) (*NameServer, error) {
	p := newPlatform(logger, options)
	listener, err := p.listen(c.BindAddress, c.ListenPort)
	if err != nil {
		return nil, err
	}
	return &NameServer{Address: listener.Addr().String(), Server: namesrv.Serve(namesrv.Config{
		BrokerTimeout: c.BrokerTimeout, ScanInterval: c.ScanInterval, IdleTimeout: c.IdleTimeout, Warmup: p.warmup, Logger: logger,
	}, listener)}, nil
}
