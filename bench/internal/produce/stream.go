package produce

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// maxPending is above any window, so that the loops alone limit what is in flight.
const maxPending = 1 << 14

// A Stream is a JetStream stream on a file, with one replica and one subject.
type Stream struct {
	Addr, Name string
	// AckEarly is "persist_mode: async", in which a crash of the server loses
	// acknowledged messages.
	AckEarly bool
}

// Create creates the stream.
func (s Stream) Create(ctx context.Context) error {
	c, err := s.connect()
	if err != nil {
		return err
	}
	defer c.Close()
	config := jetstream.StreamConfig{Name: s.Name, Storage: jetstream.FileStorage, Replicas: 1}
	if s.AckEarly {
		config.PersistMode = jetstream.AsyncPersistMode
	}
	_, err = c.api.CreateStream(ctx, config)
	return err
}

// VerifyCount checks that the stream holds as many messages as were acknowledged.
func (s Stream) VerifyCount(ctx context.Context, acked int64) error {
	c, err := s.connect()
	if err != nil {
		return err
	}
	defer c.Close()
	stream, err := c.api.Stream(ctx, s.Name)
	if err != nil {
		return err
	}
	if stored := int64(stream.CachedInfo().State.Msgs); stored != acked {
		return fmt.Errorf("%d messages were acknowledged, and the stream holds %d", acked, stored)
	}
	return nil
}

// Open opens nats.go on one connection.
func (s Stream) Open() (Client, error) { return s.connect() }

type streamClient struct {
	*nats.Conn
	api     jetstream.JetStream
	subject string
	// waiting is in the order of the sends, which is the order in which one stream
	// answers one connection. That costs less than a future for each.
	waiting chan func(error)
}

func (s Stream) connect() (*streamClient, error) {
	conn, err := nats.Connect(s.Addr, nats.NoReconnect())
	if err != nil {
		return nil, fmt.Errorf("connect to NATS at %s: %w", s.Addr, err)
	}
	c := &streamClient{Conn: conn, subject: s.Name, waiting: make(chan func(error), maxPending)}
	c.api, err = jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(maxPending),
		jetstream.WithPublishAsyncAckHandler(func(jetstream.JetStream, *nats.Msg, *jetstream.PubAck) { (<-c.waiting)(nil) }),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { (<-c.waiting)(err) }))
	if err != nil {
		conn.Close()
		return nil, err
	}
	return c, nil
}

func (c *streamClient) Send(ctx context.Context, body []byte) error {
	_, err := c.api.Publish(ctx, c.subject, body)
	return err
}

func (c *streamClient) SendAsync(_ context.Context, body []byte, done func(error)) error {
	c.waiting <- done
	_, err := c.api.PublishAsync(c.subject, body)
	return err
}
