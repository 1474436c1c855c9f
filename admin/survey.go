package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// survey is one look at a master.
type survey struct {
	remnants []remnant
	put, got int64 // messages since the broker started
	end      int64 // of its log
}

// survey lists what a master still holds, and what it has done since an earlier survey.
//
// A message moves from a timer or transaction to a queue, and by a send-back from a queue
// to a timer. So those that wait are counted before the queues, and the traffic after
// both: whatever slips between the first two shows in the third.
func (m master) survey(ctx context.Context, earlier survey) (s survey, err error) {
	state, err := m.inspect(ctx, m.address)
	if err != nil {
		return s, err
	}
	var unchecked int64
	if state.stock {
		if state.PendingTimers, unchecked, err = m.stockWaiting(ctx, state.figures); err != nil {
			return s, err
		}
	}
	if s.remnants, err = m.backlog(ctx); err != nil {
		return s, err
	}
	figures, err := m.figures(ctx, m.address)
	if err != nil {
		return s, err
	}
	s.put, s.got, s.end = figures.integer("putMessageTimesTotal"), figures.integer("msgGetTotalTodayNow"), state.End

	add := func(kind remnantKind, format string, args ...any) {
		s.remnants = append(s.remnants, remnant{fmt.Sprintf(format, args...), kind})
	}
	if s.put != earlier.put || s.got != earlier.got {
		add(moving, "traffic: %s in, %d out", count(max(s.put-earlier.put, 0), "message"), max(s.got-earlier.got, 0))
	}
	if state.PendingTimers > 0 {
		add(resting, "%s for delayed messages and retries", count(state.PendingTimers, "pending timer"))
	}
	if state.OpenTransactions > 0 {
		add(resting, "%s, to be decided by producers", count(int64(state.OpenTransactions), "open transaction"))
	}
	if unchecked > 0 {
		add(resting, "%s that its check-backs have not yet found decided", count(unchecked, "transaction"))
	}
	if !state.stock && state.Committed < earlier.end { // the queues do not show these messages yet
		add(moving, "%s of its log not yet confirmed by the disk or a slave", count(state.End-state.Committed, "byte"))
	}
	for _, slave := range state.Slaves {
		if slave.Position < earlier.end {
			add(moving, "slave %d is %s behind", slave.ID, count(state.End-slave.Position, "byte"))
		}
	}
	slices.SortStableFunc(s.remnants, func(a, b remnant) int { return cmp.Compare(a.kind, b.kind) })
	return s, nil
}

// list returns the texts of the remnants of the kinds from first to last.
func (s survey) list(first, last remnantKind) (texts []string) {
	for _, r := range s.remnants {
		if first <= r.kind && r.kind <= last {
			texts = append(texts, r.text)
		}
	}
	return texts
}
