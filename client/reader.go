package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/apogee-mq/apogee/internal/cluster"
	"github.com/apogee-mq/apogee/internal/message"
)

// Start says where a Reader begins in a queue for which its group has no offset.
type Start int

const (
	// FromFirst begins with the oldest message that the broker still has.
	FromFirst Start = iota
	// FromLast begins with the next message to arrive.
	FromLast
)

// ReaderConfig configures OpenReader. It needs name servers and a topic.
type ReaderConfig struct {
	// NameServers holds one or more addresses, each host:port.
	NameServers []string
	Topic       string
	// Tags selects messages by tag, as in "paid || shipped". Empty or "*" selects all.
	Tags string
	From Start
	// Group is the consumer group whose offsets the reader resumes from, and which
	// Commit moves. The reader does not join the group or share queues with its
	// members, so use a group that nothing else is consuming with.
	Group string
	// Logger hears of brokers that fail and recover. The default is slog.Default().
	Logger *slog.Logger
}

// Reader reads all queues of one topic, each in order. It follows changes to the
// topic's route, and waits for brokers that are down.
//
// Read and Commit are for one goroutine at a time. Any goroutine may call Close.
type Reader struct {
	source  *source
	batches <-chan batch
	closed  <-chan struct{}
	close   func()

	current batch
	// uncommitted has, for each queue that has moved, the offset after the last
	// message that Read has returned or passed over.
	uncommitted map[cluster.Queue]int64
}

// OpenReader finds the topic's queues and where to begin in each, so a reader
// FromLast misses nothing that is sent after it returns. If the topic does not
// exist, the error matches ErrNoTopic; one that a send has just created can take
// a moment to appear. ctx bounds only the opening.
func OpenReader(ctx context.Context, config ReaderConfig) (*Reader, error) {
	s, err := newSource(config)
	if err != nil {
		return nil, err
	}
	offsets, err := s.open(ctx, config.From)
	if err != nil {
		s.cluster.Close()
		return nil, fmt.Errorf("cannot read %s: %w", config.Topic, err)
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	f := &fetcher{source: s, logger: cmp.Or(config.Logger, slog.Default()), batches: make(chan batch)}
	f.start(running, offsets)
	return &Reader{
		source: s, batches: f.batches, closed: running.Done(), uncommitted: offsets,
		close: sync.OnceFunc(func() {
			stop()
			f.running.Wait()
			s.cluster.Close()
		}),
	}, nil
}

// Read waits for the next message. It fails with ctx's error, ErrClosed or an
// [*UnreadableError]; after the first or the last of these, reading can go on.
func (r *Reader) Read(ctx context.Context) (Delivery, error) {
	for ctx.Err() == nil {
		select {
		case <-r.closed:
			return Delivery{}, ErrClosed
		default:
		}
		if record := r.advance(); record != nil {
			return deliveryOf(record, r.current.queue.Broker)
		}
		select {
		case r.current = <-r.batches:
			if len(r.current.records) == 0 {
				r.uncommitted[r.current.queue] = r.current.next
			}
		case <-r.closed:
		case <-ctx.Done():
		}
	}
	return Delivery{}, ctx.Err()
}

// advance takes the next record of the current batch, if it has one.
func (r *Reader) advance() *message.Record {
	b := &r.current
	if len(b.records) == 0 {
		return nil
	}
	record := &b.records[0]
	if b.records = b.records[1:]; len(b.records) > 0 {
		r.uncommitted[b.queue] = record.QueueOffset + 1
	} else {
		r.uncommitted[b.queue] = b.next
	}
	return record
}

// Commit stores the group's offsets, so that its next reader begins after the
// messages that Read has returned. Nothing else commits, not even Close.
func (r *Reader) Commit(ctx context.Context) error {
	if r.source.group == "" {
		return errors.New("a reader without a group has no offsets to commit")
	}
	var failures []error
	failed := map[string]bool{} // so that a dead broker is tried only once
	for queue, offset := range r.uncommitted {
		if failed[queue.Broker] {
			continue
		}
		if err := r.source.commit(ctx, queue, offset); err != nil {
			failed[queue.Broker] = true
			failures = append(failures, fmt.Errorf("cannot commit the offsets of %s on %s: %w", r.source.group, queue.Broker, err))
		} else {
			delete(r.uncommitted, queue)
		}
	}
	return errors.Join(failures...)
}

// Close stops the reader and closes its connections.
func (r *Reader) Close() { r.close() }
