package client

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/apogee-mq/apogee/internal/cluster"
	"github.com/apogee-mq/apogee/internal/wire"
)

const (
	// attemptTimeout is longer than a master's wait for its slaves.
	attemptTimeout = 3 * time.Second
	// retryPause is the longest wait between tries of a broker, if no route changes.
	retryPause = 200 * time.Millisecond
	// maxFaults is how many answers a batch takes that waiting is unlikely to cure.
	maxFaults = 3
)

var errNoWritableQueue = errors.New("no master takes writes for the topic or the message's queue")

// courier takes batches to brokers.
type courier struct {
	cluster  *cluster.Cluster
	routes   *cluster.Routes
	presence *cluster.Presence
	group    string
	health   health
}

// deliver returns once every message of the batch has its result.
func (c *courier) deliver(b *batch, queues *sendQueues) {
	var tried []string // addresses, since the last pause
	var changed <-chan struct{}
	backoff := cluster.Backoff{Limit: retryPause}
	for faults := 0; ; {
		_, deadline, live := b.expire()
		if !live {
			return
		}
		if tried == nil {
			changed = c.routes.Changed()
		}
		layout, err := queues.await(context.Background(), deadline)
		if err != nil {
			b.fail(err)
			return
		}
		target, ok := c.choose(b, layout, queues, tried)
		if !ok {
			if tried == nil {
				b.setback.Store(&errNoWritableQueue)
			}
			c.routes.Refresh()
			backoff.Wait(context.Background(), changed)
			tried = nil
			continue
		}

		// Giving up on a silent broker may store the messages twice, so it takes another
		// to turn to. One that is frozen leaves the routes, which ends the attempt.
		giveUp := deadline
		if soon := time.Now().Add(attemptTimeout); b.queue == nil && len(layout.masters) > len(tried)+1 && soon.Before(deadline) {
			giveUp = soon
		}
		answer, err := c.attempt(b, target, giveUp)
		if refusedWith(err, wire.SystemError, wire.NoTopic) {
			faults++
		}
		switch {
		case err == nil || answer != nil && unconfirmedCauses[answer.Code] != "":
			b.stored(target, answer)
			return
		case refusedWith(err, wire.MessageIllegal) && !b.alone && len(b.entries) > 1:
			// One message, or a low limit of size, must not fail those that it met by chance.
			for _, single := range b.split() {
				c.deliver(single, queues)
			}
			return
		case isFinal(err) || faults == maxFaults:
			b.fail(err)
			return
		}
		if time.Now().Before(deadline) || b.setback.Load() == nil { // else it says less than the last
			b.setback.Store(new(err))
		}
		tried = append(tried, target.Address)
		c.routes.Refresh()
	}
}

func (c *courier) choose(b *batch, layout *layout, queues *sendQueues, tried []string) (target cluster.Target, ok bool) {
	if b.queue == nil {
		return queues.next(layout, c.health.best(layout.masters, tried))
	}
	share, keyed := layout.shares[b.queue.Broker]
	if !keyed { // a group that is being drained still takes what was lined up for it
		share.master = c.routes.Get(b.topic).Master(b.queue.Broker)
	}
	return cluster.Target{Queue: *b.queue, Address: share.master}, share.master != "" && !slices.Contains(tried, share.master)
}

func (c *courier) attempt(b *batch, target cluster.Target, deadline time.Time) (_ *wire.Command, err error) {
	began := c.health.begin(target.Address)
	defer func() { c.health.end(target.Address, began, err) }()
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	if b.announced {
		if err := c.presence.Ensure(ctx, target.Address); err != nil {
			return nil, err
		}
	}
	conn, err := c.cluster.Connect(ctx, target.Address)
	if err != nil {
		return nil, err
	}
	req := b.request(c.group, target.ID)
	if b.oneWay {
		return nil, conn.Notify(ctx, req)
	}
	return conn.Call(ctx, req)
}
