// Package namesrv holds both sides of routing: the name server, which tells
// clients where topics are, and the registrar, with which a broker tells the
// name servers. Name servers share nothing and keep nothing on disk.
package namesrv

import (
	"cmp"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/apogee-mq/apogee/internal/remoting"
)

// Config configures Serve. Its zero value works.
type Config struct {
	// BrokerTimeout is the silence after which a broker leaves the routes, unless
	// it registered with a timeout of its own. The default is 120 s.
	BrokerTimeout time.Duration
	// ScanInterval is how often silence is looked for: every 250 ms, or more often.
	ScanInterval time.Duration
	// IdleTimeout closes a connection that has sent nothing. Zero means never.
	IdleTimeout time.Duration
	// Warmup is how long after the start a look-up of an unknown topic waits for
	// running brokers to come back. It ends early when the brokers are starting
	// too. Leave it zero when they share the process.
	Warmup time.Duration
	Logger *slog.Logger
}

// Server is a running name server.
type Server struct {
	config   Config
	table    table
	routes   routeDesk
	watches  *watchDesk
	settings settings
	conns    *remoting.Server
	stop     chan struct{}
	running  sync.WaitGroup
}

// Serve starts a name server on listener, which it owns from now on.
func Serve(config Config, listener net.Listener) *Server {
	config.BrokerTimeout = cmp.Or(config.BrokerTimeout, 120*time.Second)
	config.ScanInterval = min(cmp.Or(config.ScanInterval, maxScanInterval), maxScanInterval)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	s := &Server{config: config, stop: make(chan struct{})}
	s.routes = routeDesk{table: &s.table, warmup: warmup{start: time.Now(), period: config.Warmup}}
	s.table.changes.filled = make(chan struct{}, 1)
	s.watches = newWatchDesk(s.routes.settledRoute)
	s.conns = remoting.Serve(remoting.ServerConfig{
		Open:        func(conn *remoting.Conn) remoting.Session { return &session{server: s, conn: conn} },
		IdleTimeout: config.IdleTimeout,
		Logger:      config.Logger,
	}, listener)
	s.running.Go(s.keepTime)
	return s
}

// Close closes every connection and waits for the server's goroutines.
func (s *Server) Close() {
	close(s.stop)
	s.conns.Close()
	s.running.Wait()
}

func (s *Server) keepTime() {
	scan := time.NewTicker(s.config.ScanInterval)
	defer scan.Stop()
	coldStartOver, warmupOver := time.After(coldStartHold), time.After(s.config.Warmup)
	for {
		select {
		case <-s.stop:
			return
		case <-coldStartOver:
			s.routes.review()
			s.table.changes.addAll()
		case <-warmupOver:
			s.routes.review()
			s.table.changes.addAll()
		case <-s.table.changes.filled:
			s.watches.review(s.table.changes.take())
		case <-scan.C:
			silent := s.table.expire(time.Now())
			s.logRemoved(silent, "it has been silent for too long")
			for _, b := range silent {
				b.peer.Close() // so that it registers again as soon as it wakes
			}
		}
	}
}

func (s *Server) logRemoved(brokers []contact, cause string) {
	select {
	case <-s.stop: // it is we who are leaving
	default:
		for _, b := range brokers {
			s.config.Logger.Info("broker left the routes", "broker", b.name, "id", b.id, "address", b.address, "cause", cause)
		}
	}
}
