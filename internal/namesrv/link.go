package namesrv

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/apogee-mq/apogee/internal/message"
	"github.com/apogee-mq/apogee/internal/remoting"
	"github.com/apogee-mq/apogee/internal/wire"
)

const (
	dialTimeout = 3 * time.Second
	// callTimeout is generous, because hanging up takes us out of the routes.
	callTimeout       = 10 * time.Second
	unregisterTimeout = 500 * time.Millisecond

	// The pause between dials is a fraction of the outage so far, within bounds.
	redialDivisor = 20
	minRedial     = 10 * time.Millisecond
	maxRedial     = time.Second

	// maxPlainTopics fit a frame as JSON whatever their names. More are compressed.
	maxPlainTopics = 10_000
)

var errHungUp = errors.New("the name server closed the connection")

// link keeps the broker registered with one name server.
type link struct {
	config     *RegistrarConfig
	nameServer string
	started    time.Time
	backlog    *backlog

	// The rest belongs to run.
	conn           *remoting.Conn
	version        wire.DataVersion // the last one acknowledged
	everRegistered bool
	downSince      time.Time // zero outside an outage
}

func (l *link) run(ctx context.Context) {
	defer l.backlog.disconnect(false)
	for {
		err := l.connectAndServe(ctx)
		if ctx.Err() != nil {
			return
		}
		l.backlog.disconnect(errors.Is(err, context.DeadlineExceeded))
		if l.downSince.IsZero() {
			l.downSince = time.Now()
			l.config.Logger.Warn("not registered with a name server; trying until it answers", "namesrv", l.nameServer, "cause", err)
		}
		pause := min(max(time.Since(l.downSince)/redialDivisor, minRedial), maxRedial)
		if _, refused := errors.AsType[*wire.Error](err); refused {
			pause = maxRedial
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (l *link) connectAndServe(ctx context.Context) (err error) {
	dialCtx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if l.conn, err = remoting.Dial(dialCtx, l.config.Dialer, l.nameServer, nil); err != nil {
		return err
	}
	defer l.conn.Close()
	err = l.serve(ctx)
	if ctx.Err() != nil {
		farewell, cancel := context.WithTimeout(context.WithoutCancel(ctx), unregisterTimeout)
		defer cancel()
		_, _ = l.call(farewell, l.request(wire.UnregisterBroker)) // hanging up says the same
	}
	return err
}

func (l *link) serve(ctx context.Context) error {
	err := l.sendTable(ctx)
	if err != nil {
		return err
	}
	l.everRegistered, l.downSince = true, time.Time{}
	l.config.Logger.Info("registered with a name server", "namesrv", l.nameServer)

	heartbeats := time.NewTicker(l.config.Interval)
	defer heartbeats.Stop()
	for err == nil {
		select {
		case <-l.backlog.filled:
			err = l.sendChanges(ctx)
		case <-heartbeats.C:
			err = l.heartbeat(ctx)
		case <-l.conn.Done():
			err = errHungUp
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func (l *link) sendTable(ctx context.Context) error {
	through := l.backlog.take().through
	body := wire.Registration{Table: l.config.Topics()}
	err := l.register(ctx, whole, body)
	if _, refused := errors.AsType[*wire.Error](err); refused && len(body.Table.Topics) == 1 {
		// Stock 5 takes a table of one topic for a change, which a broker may send
		// only once it is registered. An empty table registers it.
		empty := wire.TopicTable{Version: wire.DataVersion{StateVersion: body.Table.Version.StateVersion}}
		if err = l.register(ctx, whole, wire.Registration{Table: empty}); err == nil {
			err = l.register(ctx, whole, body)
		}
	}
	if err == nil {
		l.backlog.acknowledge(through)
	}
	return err
}

func (l *link) sendChanges(ctx context.Context) error {
	unsent := l.backlog.take()
	if len(unsent.topics) == 0 {
		return nil // a whole table has carried them
	}
	if len(unsent.topics) > maxPlainTopics {
		return l.sendTable(ctx)
	}
	body := wire.Registration{Table: wire.TopicTable{Topics: map[string]wire.TopicConfig{}, Version: unsent.version}}
	for name, topic := range unsent.topics {
		if topic == nil {
			body.Deleted = append(body.Deleted, name)
		} else {
			body.Table.Topics[name] = *topic
		}
	}
	err := l.register(ctx, changes, body)
	if err == nil {
		l.backlog.acknowledge(unsent.through)
	}
	return err
}

// heartbeat sends the table only if the name server's copy differs.
func (l *link) heartbeat(ctx context.Context) error {
	req := l.request(wire.QueryDataVersion)
	req.Body = wire.Marshal(l.version)
	resp, err := l.call(ctx, req)
	if err != nil || resp.Fields.Get("changed") == "false" {
		return err
	}
	return l.sendTable(ctx)
}

func (l *link) register(ctx context.Context, scope scope, body wire.Registration) error {
	req := l.request(wire.RegisterBroker)
	compress := len(body.Table.Topics) > maxPlainTopics
	if compress {
		req.Body = wire.CompressRegistration(body.Table)
	} else {
		body.Table.Topics = routingOnly(body.Table.Topics)
		req.Body = wire.Marshal(body)
	}
	req.Fields.Add("haServerAddr", l.config.ReplicationAddress)
	req.Fields.Add("compressed", strconv.FormatBool(compress))
	req.Fields.AddInt("bodyCrc32", int64(message.Checksum(req.Body)))
	req.Fields.Add(fieldScope, string(scope))
	req.Fields.Add(fieldJustStarted, strconv.FormatBool(!l.everRegistered && time.Since(l.started) < maxRedial))
	_, err := l.call(ctx, req)
	if err == nil {
		l.version = body.Table.Version
	}
	return err
}

// routingOnly drops attributes, which are of any size and no use to a name server.
func routingOnly(topics map[string]wire.TopicConfig) map[string]wire.TopicConfig {
	bare := make(map[string]wire.TopicConfig, len(topics))
	for name, topic := range topics {
		topic.Attributes = nil
		bare[name] = topic
	}
	return bare
}

func (l *link) request(code wire.Code) *wire.Command {
	return wire.NewRequest(code, "clusterName", l.config.Cluster, "brokerName", l.config.BrokerName,
		"brokerAddr", l.config.Address, "brokerId", strconv.FormatInt(l.config.BrokerID, 10))
}

func (l *link) call(ctx context.Context, req *wire.Command) (*wire.Command, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	resp, err := l.conn.Call(ctx, req)
	if err != nil {
		return nil, err
	}
	return resp, resp.Err()
}
