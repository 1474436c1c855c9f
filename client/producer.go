package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/apogee-mq/apogee/internal/cluster"
	"github.com/apogee-mq/apogee/internal/message"
	"github.com/apogee-mq/apogee/internal/wire"
)

const (
	sendAttempts = 3
	// producerGroup is required by the protocol, and matters only to transactions.
	producerGroup = "APOGEE_PRODUCER"
)

// ProducerConfig configures NewProducer.
type ProducerConfig struct {
	// NameServers holds one or more addresses, each host:port.
	NameServers []string
}

// Producer sends messages to any topic. It is safe for concurrent use.
type Producer struct {
	cluster *cluster.Cluster
	routes  sendRoutes
}

// NewProducer checks config. The producer connects when it first sends.
func NewProducer(config ProducerConfig) (*Producer, error) {
	c, err := cluster.New(config.NameServers)
	if err != nil {
		return nil, err
	}
	return &Producer{cluster: c, routes: sendRoutes{cluster: c, byTopic: map[string]*sendRoute{}}}, nil
}

// Close closes the producer's connections. Sends under way fail with ErrClosed.
func (p *Producer) Close() { p.cluster.Close() }

// Send stores a message in the next of its topic's queues, creating the topic
// if the brokers allow that. It makes up to three attempts of three seconds, on
// different brokers where it can, so a message may be stored more than once.
//
// A message that was stored, but not safely, gives an [*UnconfirmedError].
func (p *Producer) Send(ctx context.Context, m Message) (Receipt, error) {
	if err := m.check(); err != nil {
		return Receipt{}, err
	}
	born := time.Now()
	id := string(message.AppendUniqueKey(nil, born))
	properties, err := m.encodeProperties(id)
	if err != nil {
		return Receipt{}, err
	}

	var failed []string // broker names
	var failures []error
	for range sendAttempts {
		target, err := p.routes.next(ctx, m.Topic, failed)
		if err != nil {
			failures = append(failures, err)
			break
		}
		resp, err := p.cluster.Call(ctx, target.Address, sendRequest(&m, target.ID, born, properties))
		if resp != nil && (err == nil || unconfirmedCauses[resp.Code] != "") {
			return receiptOf(resp, id, target.Broker)
		}
		failed, failures = append(failed, target.Broker), []error{err}
		if ctx.Err() != nil || !retriable(err) {
			break
		}
	}
	return Receipt{}, fmt.Errorf("cannot send to %s: %w", m.Topic, errors.Join(failures...))
}

func retriable(err error) bool {
	if refusal, ok := errors.AsType[*ServerError](err); ok {
		return refusal.Retriable()
	}
	return !errors.Is(err, ErrClosed)
}

func sendRequest(m *Message, queue int32, born time.Time, properties message.Properties) *wire.Command {
	const noFlags = "0"
	req := wire.NewRequest(wire.SendV2,
		"a", producerGroup, "b", m.Topic, "c", wire.TemplateTopic, "f", noFlags, "h", noFlags, "i", string(properties))
	req.Fields.AddInt("d", autoCreatedQueues)
	req.Fields.AddInt("e", int64(queue))
	req.Fields.AddInt("g", born.UnixMilli())
	req.Body = m.Body
	return req
}

func receiptOf(resp *wire.Command, id, broker string) (Receipt, error) {
	args := resp.Args()
	receipt := Receipt{ID: id, Broker: broker, Queue: int(args.Int32("queueId")), Offset: args.Int64("queueOffset")}
	switch {
	case resp.Code != wire.Success:
		return Receipt{}, &UnconfirmedError{Receipt: receipt, Code: int(resp.Code)}
	case args.Err() != nil:
		return Receipt{}, fmt.Errorf("%s accepted message %s with a malformed answer: %w", broker, id, args.Err())
	}
	return receipt, nil
}
