package offset

import "github.com/apogee-mq/apogee/internal/store"

// A running consumer goes by the offset in its own memory, and would commit over a
// reset. So a reset stays pending, with commits ignored, until a pull obeys it. In the
// log it is a row whose offset has all bits flipped.

// reset is a pending reset.
type reset struct {
	to   int64
	told any // the reader that was last sent there
}

// Reset sets a group's offsets, for its running consumers too.
func Reset(tx *store.Tx, group string, offsets map[store.Queue]int64) error {
	flipped := make(map[store.Queue]int64, len(offsets))
	for q, offset := range offsets {
		flipped[q] = ^offset
	}
	for _, payload := range encode(nil, group, flipped) {
		if err := tx.Append(store.KindOffsets, payload); err != nil {
			return err
		}
	}
	return nil
}

// Pulls notes a reader's pull, and returns where a reset sends it instead. One that
// may hold earlier messages is told even if it pulls from the right place, so that it
// drops them. A reader that has been told, and still goes elsewhere, has its own reasons.
func (t *Table) Pulls(group string, q store.Queue, offset int64, reader any, holding bool) (to int64, moved bool) {
	if !t.anyResets.Load() {
		return 0, false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	key := groupQueue{group, q}
	pending, ok := t.resets[key]
	if moved = ok && (offset != pending.to || holding) && pending.told != reader; moved {
		t.resets[key] = reset{pending.to, reader}
	} else {
		delete(t.resets, key)
		t.anyResets.Store(len(t.resets) > 0)
	}
	return pending.to, moved
}

type groupQueue struct {
	group string
	queue store.Queue
}
