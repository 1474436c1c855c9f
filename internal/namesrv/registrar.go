package namesrv

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/apogee-mq/apogee/internal/remoting"
	"github.com/apogee-mq/apogee/internal/wire"
)

// RegistrarConfig configures StartRegistrar.
type RegistrarConfig struct {
	NameServers []string

	Cluster            string
	BrokerName         string
	Address            string // the host:port that clients dial
	ReplicationAddress string
	BrokerID           int64

	// Interval is the time between heartbeats. The default is 30 s.
	Interval time.Duration
	// Topics returns a copy of the whole table, with every change that the
	// registrar has been told of. It is called from several goroutines.
	Topics func() wire.TopicTable
	// Dialer defaults to a plain net.Dialer.
	Dialer remoting.Dialer
	Logger *slog.Logger
}

// Registrar keeps a broker registered with each of its name servers, over links
// that never wait for one another.
type Registrar struct {
	links   []*link
	stop    context.CancelFunc
	running sync.WaitGroup
}

// StartRegistrar starts registering in the background.
func StartRegistrar(config RegistrarConfig) *Registrar {
	config.Interval = cmp.Or(config.Interval, 30*time.Second)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	if config.Dialer == nil {
		config.Dialer = new(net.Dialer)
	}
	ctx, stop := context.WithCancel(context.Background())
	r := &Registrar{stop: stop}
	for _, address := range slices.Compact(slices.Sorted(slices.Values(config.NameServers))) {
		l := &link{config: &config, nameServer: address, started: time.Now(), backlog: newBacklog()}
		r.links = append(r.links, l)
		r.running.Go(func() { l.run(ctx) })
	}
	return r
}

// TopicChanged announces a new or changed topic, and the table's version with
// it. It neither blocks nor calls Topics. Calls must be in the order of versions.
func (r *Registrar) TopicChanged(topic wire.TopicConfig, version wire.DataVersion) {
	for _, l := range r.links {
		l.backlog.add(topic.Name, &topic, version)
	}
}

// TopicDeleted is TopicChanged for a topic that is gone. Stock's name server
// keeps the route until a tool deletes it there.
func (r *Registrar) TopicDeleted(name string, version wire.DataVersion) {
	for _, l := range r.links {
		l.backlog.add(name, nil, version)
	}
}

// Await waits until every name server that is connected, or is being dialed for
// the first time, has acknowledged the registration and all changes so far.
// One that lets ctx's deadline pass is not waited for again until it answers.
func (r *Registrar) Await(ctx context.Context) error {
	targets := make([]uint64, len(r.links))
	for i, l := range r.links {
		targets[i] = l.backlog.latest()
	}
	var failure error
	for i, l := range r.links {
		if err := l.backlog.await(ctx, targets[i]); err != nil {
			failure = err
			if errors.Is(err, context.DeadlineExceeded) {
				l.backlog.stall(targets[i])
			}
		}
	}
	return failure
}

// Close unregisters, giving each name server half a second, and stops the links.
func (r *Registrar) Close() {
	r.stop()
	r.running.Wait()
}
