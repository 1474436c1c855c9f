package replica

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/apogee-mq/apogee/internal/store"
)

// commitRule keeps a store's quorum in step with the slaves' progress.
type commitRule struct {
	store       *store.Store
	synchronous bool
	term        *Term // nil without a controller

	mu      sync.Mutex // also keeps the quorums in order
	set     syncSet
	lacking error
	frozen  bool // the master is leaving, and its slaves' links with it
}

func newCommitRule(st *store.Store, config Config, term *Term) *commitRule {
	r := &commitRule{store: st, synchronous: config.Synchronous, term: term}
	r.set = syncSet{minInSync: config.MinInSync, maxLag: config.MaxLag, slaves: map[int64]*progress{}}
	if !r.synchronous {
		st.SetQuorum(store.Quorum{})
	}
	r.apply(time.Now())
	return r
}

// update changes the set, and then whatever follows from it.
func (r *commitRule) update(change func(set *syncSet, now time.Time)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	change(&r.set, now)
	r.apply(now)
	r.review(now)
}

func (r *commitRule) join(id int64, run string) {
	r.update(func(set *syncSet, now time.Time) { set.join(id, run, r.store.Progress().Written, now) })
}

func (r *commitRule) leave(id int64) { r.update(func(set *syncSet, _ time.Time) { set.leave(id) }) }

func (r *commitRule) tick() {
	r.update(func(set *syncSet, now time.Time) { set.tick(r.store.Progress().Written, now) })
}

// confirm is on the hot path, so it leaves the controller's set to the next tick unless
// the slave has just come into sync.
func (r *commitRule) confirm(id, position int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, wasInSync := time.Now(), r.set.slaves[id].inSync
	r.set.confirm(id, position, now)
	if r.term != nil {
		r.term.noteFollowed(now)
	}
	if r.apply(now); r.set.slaves[id].inSync != wasInSync {
		r.review(now)
	}
}

func (r *commitRule) freeze() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.frozen = true
}

// review must follow apply: a slave is asked for only once commits wait for it.
func (r *commitRule) review(now time.Time) {
	if r.term != nil && !r.frozen {
		r.term.review(&r.set, r.synchronous, r.store.Committed(), now)
	}
}

func (r *commitRule) apply(now time.Time) {
	switch {
	case r.synchronous && r.term == nil:
		r.setQuorum(r.set.quorum(noLimit, false))
	case r.synchronous:
		limit, binds, lacking := r.term.hold(&r.set, now)
		q := r.set.quorum(limit, binds)
		q.Lacking = cmp.Or(q.Lacking, lacking)
		r.setQuorum(q)
	case r.term != nil:
		if lacking := r.term.checkLease(now); (lacking == nil) != (r.lacking == nil) {
			r.setQuorum(store.Quorum{Lacking: lacking})
		}
	}
}

func (r *commitRule) setQuorum(q store.Quorum) {
	r.lacking = q.Lacking
	r.store.SetQuorum(q)
}

// standing returns how far slaves have confirmed, and why sends are refused, if they are.
func (r *commitRule) standing() (confirmed int64, lacking error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.set.confirmed, r.lacking
}

// progressOf returns a slave's, which is zero until it follows.
func (r *commitRule) progressOf(id int64) progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return *cmp.Or(r.set.slaves[id], new(progress))
}

// followers returns the ids of the slaves that have joined.
func (r *commitRule) followers() []int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.set.slaves))
}

// withSuccessors adds the slaves that the controller may elect. One that has left may have
// left to lead, so controllers that have lost their record must ask it.
func (r *commitRule) withSuccessors(ids []int64) []int64 {
	if r.term == nil {
		return ids
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(ids, r.term.boundSlaves()))))
}
