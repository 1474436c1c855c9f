// Package index finds messages in the log: by queue and offset, by key, and by due time.
//
// The open segment's index is in memory and is saved in pieces as it grows. Each
// sealed segment has one file. Every file can be rebuilt from the log, and is
// when it turns out missing or damaged.
package index

import (
	"container/list"
	"log/slog"
	"slices"
	"sync"

	"github.com/apogee-mq/apogee/internal/disk"
)

// Config configures New.
type Config struct {
	FS   disk.FS
	Dir  string
	Salt uint64 // keeps another log's files from passing for ours
	// Scan adds the entries of a range of the log to a table.
	Scan   func(from, to int64, into *Table) error
	Logger *slog.Logger
}

// Index is the index of a whole log. One goroutine at a time may change it.
type Index struct {
	config     Config
	cache      pageCache
	rebuilding sync.Mutex
	openRows   int // the changer's alone

	mu        sync.Mutex
	topics    map[TopicID]*topic
	hidden    []hiddenMessage // in the order of the log
	published int64           // counts calls of Publish
	sealed    []*segment      // never changed in place
	open      *Table
	saved     savedPart
}

type topic struct{ queues []*queue }

// queue holds three offsets: of its oldest message, the one after the last that
// consumers may see, and the next to assign.
type queue struct {
	name               Queue
	min, visible, next int64
	published          int64
}

// hiddenMessage is one that is not yet committed.
type hiddenMessage struct {
	queue            *queue
	offset, position int64
}

// New returns the index of an empty log.
func New(config Config) *Index {
	x := &Index{config: config, topics: map[TopicID]*topic{}, open: newTable(0)}
	x.cache.byKey = map[pageKey]*list.Element{}
	return x
}

// Close closes the index's files.
func (x *Index) Close() {
	for _, s := range x.sealedSegments() {
		s.close()
	}
}

// AddTopic lets a topic have messages, and reports whether that is new.
func (x *Index) AddTopic(id TopicID) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.topics[id] != nil {
		return false
	}
	x.topics[id] = new(topic)
	return true
}

// DropTopic forgets a topic's queues.
func (x *Index) DropTopic(id TopicID) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.topics, id)
}

// queue returns nil for one that has never had a message.
func (x *Index) queue(q Queue) *queue {
	if t := x.topics[q.Topic]; t != nil && q.ID >= 0 && int(q.ID) < len(t.queues) {
		return t.queues[q.ID]
	}
	return nil
}

func (t *topic) create(q Queue) *queue {
	if missing := int(q.ID) + 1 - len(t.queues); missing > 0 {
		t.queues = append(t.queues, make([]*queue, missing)...)
	}
	if t.queues[q.ID] == nil {
		t.queues[q.ID] = &queue{name: q}
	}
	return t.queues[q.ID]
}

func (x *Index) eachQueue(visit func(*queue)) {
	for _, t := range x.topics {
		for _, q := range t.queues {
			if q != nil {
				visit(q)
			}
		}
	}
}

// Next returns the offset for a queue's next message, or false if its topic does
// not exist.
func (x *Index) Next(q Queue) (int64, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if known := x.queue(q); known != nil {
		return known.next, true
	}
	return 0, x.topics[q.Topic] != nil
}

// Add records a queue's next message, hidden until Publish passes it. It reports
// false, and does nothing, if the topic does not exist or the offset is taken.
func (x *Index) Add(q Queue, offset int64, at Location, keys ...uint32) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	t := x.topics[q.Topic]
	if t == nil {
		return false
	}
	known := t.create(q)
	if offset < known.next {
		return false
	}
	known.next = offset + 1
	x.open.Add(q, offset, at, keys...)
	x.openRows++
	x.hidden = append(x.hidden, hiddenMessage{known, offset, at.Position})
	return true
}

// AddTimer records a waiting message.
func (x *Index) AddTimer(timer Timer) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.open.AddTimer(timer)
	x.openRows++
}

// OpenRows returns how many messages and timers the open segment has. Only the
// goroutine that changes the index may call it.
func (x *Index) OpenRows() int { return x.openRows }

// Publish shows the messages before a position, and appends each queue that has
// grown to grown, once.
func (x *Index) Publish(position int64, grown []Queue) []Queue {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.published++
	shown := 0
	for _, m := range x.hidden {
		if m.position >= position {
			break
		}
		m.queue.visible = m.offset + 1
		if m.queue.published != x.published {
			m.queue.published = x.published
			grown = append(grown, m.queue.name)
		}
		shown++
	}
	if shown == len(x.hidden) {
		x.hidden = x.hidden[:0]
	} else {
		x.hidden = x.hidden[shown:]
	}
	return grown
}

// Bounds returns the offset of a queue's oldest message, and the one after its
// last visible message.
func (x *Index) Bounds(q Queue) (oldest, end int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if known := x.queue(q); known != nil {
		return known.min, max(known.visible, known.min)
	}
	return 0, 0
}

// Roll seals the open segment and starts the one at base.
func (x *Index) Roll(base int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	// A sealed segment lists idle queues too: see Locate.
	x.eachQueue(func(q *queue) { x.open.runAt(q.name, q.next) })
	s := &segment{base: x.open.base, end: base}
	s.set(x.open)
	x.sealed = append(slices.Clip(x.sealed), s)
	x.open, x.saved, x.openRows = newTable(base), savedPart{end: base}, 0
}

// Trim forgets the segments before start, and raises queues' oldest offsets.
func (x *Index) Trim(start int64, oldest map[Queue]int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for name, offset := range oldest {
		if q := x.queue(name); q != nil {
			q.min = max(q.min, offset)
		}
	}
	for len(x.sealed) > 0 && x.sealed[0].end <= start {
		x.sealed[0].close()
		x.sealed = x.sealed[1:]
	}
}

func (x *Index) sealedSegments() []*segment {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.sealed
}

// QueueCount returns one more than the highest queue of a topic that has had a message.
func (x *Index) QueueCount(id TopicID) int32 {
	x.mu.Lock()
	defer x.mu.Unlock()
	if t := x.topics[id]; t != nil {
		return int32(len(t.queues))
	}
	return 0
}

// Ends returns the next offset of each queue that has had a message.
func (x *Index) Ends() map[Queue]int64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	ends := map[Queue]int64{}
	x.eachQueue(func(q *queue) { ends[q.name] = q.next })
	return ends
}
