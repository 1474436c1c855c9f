package txn

import (
	"cmp"
	"slices"

	"github.com/apogee-mq/apogee/internal/store"
)

// List returns the oldest undecided transactions with an id above after, at most limit of them.
func (t *Table) List(after int64, limit int) []store.Timer {
	var halves []store.Timer
	t.mu.Lock()
	for id, o := range t.byID {
		if id > after {
			halves = append(halves, o.Timer)
		}
	}
	t.mu.Unlock()
	slices.SortFunc(halves, func(a, b store.Timer) int { return cmp.Compare(a.ID, b.ID) })
	return halves[:min(limit, len(halves))]
}

// Checks returns how often the producers of a transaction have been asked about it.
func (t *Table) Checks(id int64) int {
	o, _ := t.get(id)
	return o.Checks
}
