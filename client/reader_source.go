package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apogee-mq/apogee/internal/cluster"
	"github.com/apogee-mq/apogee/internal/message"
	"github.com/apogee-mq/apogee/internal/wire"
)

const (
	// toolsGroup pulls for a reader that has no group. Every broker knows it.
	toolsGroup = "TOOLS_CONSUMER"
	pullSize   = 32
	allTags    = "*"
)

var errNotRouted = errors.New("the queue has left the topic's route")

// source makes a reader's requests to the brokers that hold its topic.
type source struct {
	cluster      *cluster.Cluster
	topic, group string
	tags         []string // nil selects all
	addresses    atomic.Pointer[map[cluster.Queue]string]
}

// batch is the selected records of one pull, and where the next pull begins.
type batch struct {
	queue   cluster.Queue
	records []message.Record
	next    int64
}

func newSource(config ReaderConfig) (_ *source, err error) {
	if err := message.CheckTopicName(config.Topic); err != nil {
		return nil, err
	}
	if err := message.CheckGroupName(cmp.Or(config.Group, toolsGroup)); err != nil {
		return nil, err
	}
	if config.From != FromFirst && config.From != FromLast {
		return nil, fmt.Errorf("the start %d is neither FromFirst nor FromLast", config.From)
	}
	s := &source{topic: config.Topic, group: config.Group}
	if s.tags, err = parseTags(config.Tags); err != nil {
		return nil, err
	}
	s.cluster, err = cluster.New(config.NameServers)
	return s, err
}

func parseTags(expression string) (tags []string, err error) {
	if trimmed := strings.TrimSpace(expression); trimmed == "" || trimmed == allTags {
		return nil, nil
	}
	for tag := range strings.SplitSeq(expression, "||") {
		if tag = strings.TrimSpace(tag); tag == "" {
			return nil, fmt.Errorf("the tag expression %q has an empty tag; write it as in \"a || b\"", expression)
		}
		tags = append(tags, tag)
	}
	return tags, nil
}

// open returns the offset to begin at in each queue.
func (s *source) open(ctx context.Context, from Start) (map[cluster.Queue]int64, error) {
	targets, err := s.refreshRoute(ctx)
	if err != nil {
		return nil, err
	}
	if len(targets) == 0 {
		return nil, errors.New("no broker allows reading the topic")
	}
	offsets := map[cluster.Queue]int64{}
	for _, target := range targets {
		offset, err := s.startOffset(ctx, target.Queue, from)
		if err == nil && target.ID == 0 {
			// This brings out a refusal now, and creates the group before its first commit.
			_, err = s.pull(ctx, target.Queue, offset, 0)
		}
		if err != nil {
			return nil, err
		}
		offsets[target.Queue] = offset
	}
	return offsets, nil
}

func (s *source) refreshRoute(ctx context.Context) ([]cluster.Target, error) {
	route, err := s.cluster.Route(ctx, s.topic)
	if err != nil {
		return nil, err
	}
	targets := route.Readable()
	addresses := make(map[cluster.Queue]string, len(targets))
	for _, target := range targets {
		addresses[target.Queue] = target.Address
	}
	s.addresses.Store(&addresses)
	return targets, nil
}

func (s *source) startOffset(ctx context.Context, queue cluster.Queue, from Start) (int64, error) {
	if s.group != "" {
		offset, err := s.askOffset(ctx, queue, wire.NewRequest(wire.QueryOffset, "consumerGroup", s.group, "setZeroIfNotFound", "false"))
		if refusal, ok := errors.AsType[*ServerError](err); !ok || wire.Code(refusal.Code) != wire.NotFound {
			return offset, err
		}
	}
	if from == FromLast {
		return s.askOffset(ctx, queue, wire.NewRequest(wire.MaxOffset))
	}
	return s.askOffset(ctx, queue, wire.NewRequest(wire.MinOffset))
}

func (s *source) askOffset(ctx context.Context, queue cluster.Queue, req *wire.Command) (int64, error) {
	resp, err := s.call(ctx, queue, req, 0)
	if err != nil {
		return 0, err
	}
	args := resp.Args()
	offset := max(args.Int64("offset"), 0) // stock may give -1 for a queue never written
	return offset, args.Err()
}

func (s *source) commit(ctx context.Context, queue cluster.Queue, offset int64) error {
	req := wire.NewRequest(wire.CommitOffset, "consumerGroup", s.group)
	req.Fields.AddInt("commitOffset", offset)
	_, err := s.call(ctx, queue, req, 0)
	return err
}

// pull fetches from offset on, and lets the broker wait up to hold for a message.
func (s *source) pull(ctx context.Context, queue cluster.Queue, offset int64, hold time.Duration) (batch, error) {
	req := wire.NewRequest(wire.Pull, "consumerGroup", cmp.Or(s.group, toolsGroup), "commitOffset", "0",
		"subscription", cmp.Or(strings.Join(s.tags, "||"), allTags), "expressionType", "TAG", "subVersion", "0")
	flags := int64(wire.PullHasSubscription)
	if hold > 0 {
		flags |= wire.PullMayWait
	}
	req.Fields.AddInt("sysFlag", flags)
	req.Fields.AddInt("queueOffset", offset)
	req.Fields.AddInt("maxMsgNums", pullSize)
	req.Fields.AddInt("suspendTimeoutMillis", hold.Milliseconds())
	resp, err := s.call(ctx, queue, req, hold)
	if resp == nil || !slices.Contains([]wire.Code{wire.Success, wire.PullNotFound, wire.PullRetry, wire.PullOffsetMoved}, resp.Code) {
		return batch{}, err
	}

	args := resp.Args()
	b := batch{queue: queue, next: args.Int64("nextBeginOffset")}
	for rest := resp.Body; len(rest) > 0; {
		var record message.Record
		if rest, err = record.Decode(rest); err != nil {
			return batch{}, fmt.Errorf("queue %d on %s, from offset %d: %w", queue.ID, queue.Broker, offset, err)
		}
		// Stock compares only the tags' hashes.
		if s.tags == nil || slices.Contains(s.tags, string(record.Properties.Get(message.PropTags))) {
			b.records = append(b.records, record)
		}
	}
	return b, args.Err()
}

// call completes req with the queue's name, and sends it to the queue's broker.
func (s *source) call(ctx context.Context, queue cluster.Queue, req *wire.Command, hold time.Duration) (*wire.Command, error) {
	address, ok := (*s.addresses.Load())[queue]
	if !ok {
		return nil, errNotRouted
	}
	req.Fields.Add("topic", s.topic)
	req.Fields.AddInt("queueId", int64(queue.ID))
	return s.cluster.LongPoll(ctx, address, req, hold)
}
