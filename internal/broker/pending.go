package broker

import (
	"errors"
	"math"
	"time"

	"github.com/apogee-mq/apogee/internal/message"
	"github.com/apogee-mq/apogee/internal/store"
	"github.com/apogee-mq/apogee/internal/wire"
)

// The bounds of one page. A filter has to read each message, so a page ends after so many
// candidates or so long, whatever it has found.
const (
	maxPendingCandidates = 32 << 10
	maxPendingTime       = 500 * time.Millisecond
	maxPendingBytes      = 4 << 20
)

type pendingQuery struct {
	transactions bool
	after        store.Timer
	topic, id    string
	limit        int
}

// listPending shows operators the messages that wait for their time or their transaction.
func (h finder) listPending(s *session, req *wire.Command) error {
	args := req.Args()
	q := pendingQuery{
		transactions: req.Code == wire.ListTransactions,
		after:        store.Timer{Due: args.Int64Or("afterDue", math.MinInt64), ID: args.Int64Or("afterId", -1)},
		topic:        req.Fields.Get("topic"), id: req.Fields.Get("id"), limit: int(min(max(args.Int32("limit"), 1), maxQueryCount)),
	}
	if err := args.Err(); err != nil {
		return err
	}
	return s.later(req, func(resp *wire.Command) error { return h.page(q, resp) })
}

func (h finder) candidates(q pendingQuery, limit int) (timers []store.Timer, total int64, err error) {
	if q.transactions {
		open, _ := h.data.transactions.Backlog()
		return h.data.transactions.List(q.after.ID, limit), int64(open), nil
	}
	total, _ = h.data.schedule.Backlog()
	timers, err = h.data.schedule.List(h.data.store, q.after, limit)
	return timers, total, err
}

func (h finder) page(q pendingQuery, resp *wire.Command) error {
	wanted := q.limit
	if q.topic != "" || q.id != "" {
		wanted = maxPendingCandidates
	}
	timers, total, err := h.candidates(q, wanted)
	if err != nil {
		return err
	}
	resp.Fields.AddInt("total", total)
	committed, start, found := h.data.store.Committed(), time.Now(), 0
	for i, t := range timers {
		m, err := h.data.store.HeldMessage(t)
		if err != nil && !errors.Is(err, store.ErrNoMessage) && !errors.Is(err, store.ErrTrimmed) {
			return err
		}
		if err == nil && t.ID < committed && q.matches(&m.Record) {
			held := wire.Held{Due: t.Due, Checks: int32(h.data.transactions.Checks(t.ID)), Record: m.Record}
			held.Record.StoreHost = h.host
			if found > 0 && len(resp.Body)+m.Size() > maxPendingBytes {
				return goOnAfter(resp, timers[i-1])
			}
			resp.Body, found = held.Append(resp.Body), found+1
		}
		if found == q.limit || i+1 == wanted || time.Since(start) > maxPendingTime {
			return goOnAfter(resp, t)
		}
	}
	return nil
}

func (q pendingQuery) matches(r *message.Record) bool {
	return (q.topic == "" || q.topic == string(r.Topic)) && (q.id == "" || q.id == string(r.Properties.Get(message.PropUniqueKey)))
}

func goOnAfter(resp *wire.Command, last store.Timer) error {
	resp.Fields.AddInt("afterDue", last.Due)
	resp.Fields.AddInt("afterId", last.ID)
	return nil
}
