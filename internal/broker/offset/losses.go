package offset

import (
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee-mq/apogee/internal/store"
	"github.com/apogee-mq/apogee/internal/wire"
)

// lossGuard is how long after a loss its readers are watched. It has to end: one
// that keeps its offsets to itself would be sent back again after each restart.
const lossGuard = time.Hour

// Losses keeps consumers from skipping after the log has lost its tail. They still
// hold offsets beyond the new end, which new messages will get, and their requests
// carry no epoch. So each reader of that time is sent back to the end, once.
//
// It is a store.State.
type Losses struct {
	now   func() time.Time
	until atomic.Int64 // when the last loss stops mattering, in ms; 0 after that

	mu     sync.Mutex
	losses []*loss
}

// Reader is a group's place in a queue.
type Reader struct {
	Group  string
	Member string // set if the member has its own offsets
	Queue  store.Queue
	Stored int64 // the group's committed offset
}

type loss struct {
	Position int64      `json:"position"`
	Until    int64      `json:"until"`
	Groups   []string   `json:"groups"` // sorted
	Ends     [][3]int64 `json:"ends"`   // topic, queue, end

	ends map[store.Queue]int64
	back map[Reader]bool // those who have pulled from within the end since
}

// NewLosses returns a Losses that knows of none.
func NewLosses(now func() time.Time) *Losses { return &Losses{now: now} }

// RecordLoss appends that the given groups may have read beyond the queues' ends.
func RecordLoss(tx *store.Tx, groups []string) error {
	l := loss{Until: tx.Now() + lossGuard.Milliseconds(), Groups: slices.Sorted(slices.Values(groups))}
	for q, end := range tx.QueueEnds() {
		l.Ends = append(l.Ends, [3]int64{int64(q.Topic), int64(q.ID), end})
	}
	return tx.Append(store.KindLoss, wire.Marshal(l))
}

// Recent reports whether any reader may still need sending back.
func (ls *Losses) Recent() bool {
	until := ls.until.Load()
	if until != 0 && until < ls.now().UnixMilli() {
		ls.until.CompareAndSwap(until, 0)
		return false
	}
	return until != 0
}

// Pulls notes a reader's pull, and returns the end to go back to if it is beyond it.
func (ls *Losses) Pulls(r Reader, offset int64) (end int64, beyond bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if end = ls.clamp(r, offset); end < offset {
		return end, true
	}
	r.Stored = 0
	for _, l := range ls.losses {
		if _, earlier := slices.BinarySearch(l.Groups, r.Group); earlier {
			l.back[r] = true
		}
	}
	return offset, false
}

// Clamp lowers an offset of a reader that has not gone back yet. slaveEnd is 0 unless
// a slave took the offset while its log ended there. Such an offset may count what
// was lost from there on, whatever its group has done since.
func (ls *Losses) Clamp(r Reader, offset, slaveEnd int64) int64 {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if slaveEnd == 0 {
		return ls.clamp(r, offset)
	}
	for _, l := range ls.losses {
		if l.Position >= slaveEnd {
			offset = min(offset, l.ends[r.Queue])
		}
	}
	return offset
}

func (ls *Losses) clamp(r Reader, offset int64) int64 {
	stored, now := r.Stored, ls.now().UnixMilli()
	r.Stored = 0
	for _, l := range ls.losses {
		_, earlier := slices.BinarySearch(l.Groups, r.Group)
		// Only a reader that had gone back can have stored an offset beyond the end.
		wentBack := l.back[r] || r.Member == "" && stored > l.ends[r.Queue]
		if earlier && !wentBack && now <= l.Until {
			offset = min(offset, l.ends[r.Queue])
		}
	}
	return offset
}

func (ls *Losses) add(l *loss) {
	l.ends, l.back = map[store.Queue]int64{}, map[Reader]bool{}
	for _, row := range l.Ends {
		l.ends[store.Queue{Topic: store.TopicID(row[0]), ID: int32(row[1])}] = row[2]
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.losses = append(ls.current(), l)
	ls.until.Store(l.Until)
}

func (ls *Losses) current() []*loss {
	now := ls.now().UnixMilli()
	ls.losses = slices.DeleteFunc(ls.losses, func(l *loss) bool { return l.Until < now })
	return ls.losses
}

// Apply implements store.State.
func (ls *Losses) Apply(e store.Entry) error {
	if e.Kind != store.KindLoss {
		return nil
	}
	l := new(loss)
	if err := json.Unmarshal(e.Payload, l); err != nil {
		return err
	}
	l.Position = e.Position
	ls.add(l)
	return nil
}

// Snapshot implements store.State.
func (ls *Losses) Snapshot() func() []byte {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	losses := slices.Clone(ls.current())
	return func() []byte { return wire.Marshal(losses) }
}

// Restore implements store.State.
func (ls *Losses) Restore(encoded []byte) error {
	var losses []*loss
	err := json.Unmarshal(encoded, &losses)
	for _, l := range losses {
		ls.add(l)
	}
	return err
}
