package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/apogee-mq/apogee/internal/message"
	"github.com/apogee-mq/apogee/internal/wire"
)

// redriveGroup's offset in a group's dead letters is how far they have been redriven,
// since no message can be deleted. Its prefix lets any broker create it.
const redriveGroup = "CID_RMQ_SYS_APOGEE_REDRIVE"

// DeadLetterQuery selects some of a group's dead letters.
type DeadLetterQuery struct {
	Group string
	// All includes those that have been redriven.
	All bool
	// IDs, if set, selects the letters with these IDs, redriven or not. Of a message that
	// has died more than once, it selects the latest letter.
	IDs []string
	// Limit, if set, selects no more than that many: on each broker the oldest first.
	Limit int
}

// letterQueue is a queue of dead letters, which have been redriven up to next.
type letterQueue struct {
	queue            wire.Queue
	start, next, end int64
}

func (m master) letterQueues(ctx context.Context, group string) (queues []letterQueue, err error) {
	topic := wire.DeadLetterPrefix + group
	bounds, err := m.queueStats(ctx, topic)
	if refusedWith(err, wire.NoTopic) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	redriven, _, err := m.progress(ctx, redriveGroup, topic)
	for _, q := range slices.SortedFunc(maps.Keys(bounds), wire.Queue.Compare) {
		start, end := bounds[q].MinOffset, bounds[q].MaxOffset
		next := max(redriven[q].ConsumerOffset, start)
		if redriven[q].ConsumerOffset > end { // RocketMQ has kept the offset of a topic that was deleted
			next = start
		}
		queues = append(queues, letterQueue{q, start, next, end})
	}
	return queues, err
}

// DeadLetters passes the selected letters to visit, broker by broker, until that fails.
// It holds few in memory, however many there are.
func (c *Client) DeadLetters(ctx context.Context, q DeadLetterQuery, visit func(Message) error) error {
	return c.walkLetters(ctx, q, func(_ master, letter Message) error { return visit(letter) }, nil)
}

// Redrive hands the selected letters to their group again, as retries, so that no other
// group gets them. It returns how many it has handed on, with an error too.
//
// Letters stay stored until retention takes them. Those that were selected without IDs
// are marked, and a later call leaves them out. After a failure a few may go twice.
//
// Apogee starts the count of attempts anew. RocketMQ keeps it, so a letter that fails
// once more is dead again.
func (c *Client) Redrive(ctx context.Context, q DeadLetterQuery) (redriven int, err error) {
	stock := map[string]bool{}
	err = c.walkLetters(ctx, q, func(m master, letter Message) error {
		if err := m.checkLeads(); err != nil {
			return err
		}
		isStock, known := stock[m.address]
		if !known {
			state, err := m.inspect(ctx, m.address)
			if err == nil {
				err = m.checkRetries(ctx, q.Group)
			}
			if err != nil {
				return err
			}
			isStock, stock[m.address] = state.stock, state.stock
		}
		req := wire.NewRequest(wire.Redrive, "group", q.Group, "offset", strconv.FormatInt(letter.position, 10))
		if isStock { // a send to the retry topic would go straight back among an orderly group's dead letters
			req.Code = wire.SendBack
			req.Fields.AddInt("delayLevel", 1)
			req.Fields.AddInt("maxReconsumeTimes", math.MaxInt32)
		}
		err := m.call(ctx, req)
		if err == nil {
			redriven++
		}
		return err
	}, func(m master, queue wire.Queue, next int64) error {
		return m.call(context.WithoutCancel(ctx), commitRequest(redriveGroup, queue.Topic, queue.ID, next))
	})
	return redriven, err
}

// checkRetries fails where a broker would accept a retry and then drop it.
func (m master) checkRetries(ctx context.Context, group string) error {
	groups, err := m.groups(ctx)
	if config, exists := groups[group]; err == nil && (!exists || config.RetryQueues <= 0) {
		err = fmt.Errorf("the group %s does not exist there, or has no retry queue", group)
	}
	return err
}

// markEvery bounds how many letters go twice if a redrive is killed.
const markEvery = 64

// letterWalk is one pass over selected letters.
type letterWalk struct {
	DeadLetterQuery
	visit func(master, Message) error
	// mark, if set, hears how far a queue has been visited.
	mark    func(m master, queue wire.Queue, next int64) error
	visited int
}

func (c *Client) walkLetters(ctx context.Context, q DeadLetterQuery, visit func(master, Message) error, mark func(master, wire.Queue, int64) error) error {
	if q.Limit < 0 {
		return fmt.Errorf("the limit %d is negative", q.Limit)
	}
	masters, err := c.masters(ctx)
	if err != nil {
		return err
	}
	type holding struct {
		master
		queues []letterQueue
		exists bool
	}
	holdings, missed := gather(masters, func(m master) ([]holding, error) {
		queues, queuesErr := m.letterQueues(ctx, q.Group)
		if queuesErr != nil {
			return nil, queuesErr
		}
		groups, err := m.groups(ctx)
		_, exists := groups[q.Group]
		return []holding{{m, queues, exists || len(queues) > 0}}, err
	})
	if failed(missed) {
		return missed
	}
	if !slices.ContainsFunc(holdings, func(h holding) bool { return h.exists }) {
		return noGroup(missed, q.Group)
	}
	w := &letterWalk{DeadLetterQuery: q, visit: visit, mark: mark}
	if len(q.IDs) > 0 {
		return w.byIDs(ctx, masters)
	}
	for _, h := range holdings {
		for _, queue := range h.queues {
			if err := w.through(ctx, h.master, queue); err != nil {
				return fmt.Errorf("%s: %w", h.group.Name, err)
			}
		}
	}
	return missed
}

func (w *letterWalk) full() bool { return w.Limit > 0 && w.visited >= w.Limit }

// through stops at the end that the queue had at first, since a letter may die again.
func (w *letterWalk) through(ctx context.Context, m master, q letterQueue) error {
	s, marked, next := span{queue: q.queue, start: q.next, end: q.end}, q.next, q.next
	if w.All {
		s.start = q.start
	}
	if w.mark != nil {
		s.reader = redriveGroup // a pull creates the group, without which RocketMQ takes no offset
	}
	flush := func() error {
		if w.mark == nil || next <= marked {
			return nil
		}
		marked = next
		return w.mark(m, q.queue, next)
	}
	err := m.scan(ctx, s, func(r *message.Record) error {
		if w.full() {
			return errEnough
		}
		if err := w.visit(m, m.messageOf(r)); err != nil {
			return err
		}
		if w.visited, next = w.visited+1, r.QueueOffset+1; next-marked >= markEvery {
			return flush()
		}
		return nil
	})
	return errors.Join(err, flush())
}

// byIDs visits none unless it finds all.
func (w *letterWalk) byIDs(ctx context.Context, masters []master) error {
	var letters []Message
	for _, id := range sortedSet(slices.Clone(w.IDs)) {
		found, err := gather(masters, func(m master) ([]Message, error) {
			exact, err := m.byOffsetID(ctx, id)
			if err == nil && len(exact) == 0 {
				exact, err = m.byFormerOffsetID(ctx, id)
			}
			if err != nil || len(exact) > 0 && exact[0].Topic == wire.DeadLetterPrefix+w.Group {
				return exact, err
			}
			return m.copies(ctx, wire.DeadLetterPrefix+w.Group, id)
		})
		if failed(err) {
			return err
		}
		if len(found) == 0 {
			return notFound(err, "no dead letter of the group %s has the id %q", w.Group, id)
		}
		letters = append(letters, slices.MaxFunc(found, byAge))
	}
	slices.SortFunc(letters, byAge)
	for _, letter := range letters {
		if w.full() {
			break
		}
		on := masters[slices.IndexFunc(masters, func(m master) bool { return m.group.Name == letter.Broker })]
		if err := w.visit(on, letter); err != nil {
			return err
		}
		w.visited++
	}
	return nil
}
