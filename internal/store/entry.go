package store

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/apogee-mq/apogee/internal/message"
	"github.com/apogee-mq/apogee/internal/store/journal"
)

// The kinds of entry, each with its payload, big-endian. They are part of the
// format: never renumber one.
const (
	kindRoll    = journal.KindRoll // i64 time
	kindEpoch   = journal.Kind(2)  // u64 counter | u64 random id
	kindTrim    = journal.Kind(3)  // i64 start | per queue: u32 topic, i32 queue, i64 oldest offset
	kindMessage = journal.Kind(4)  // u32 topic | record

	// KindHeld is a message that waits: u32 topic | i64 due | i64 timer id | record.
	KindHeld = journal.Kind(5)
	// KindCarried repeats a KindHeld entry that retention is about to take.
	KindCarried = journal.Kind(6)
	// KindReleased puts a held message in its queue and so settles its timer. It is
	// laid out like KindHeld, with topic 0 if the message has no queue to go to.
	KindReleased = journal.Kind(7)

	// KindTopic creates or changes a topic: u32 topic | the owner's bytes.
	KindTopic = journal.Kind(8)
	// KindDropTopic deletes a topic with its queues: u32 topic.
	KindDropTopic = journal.Kind(9)

	// These are the owner's alone.
	KindGroup     = journal.Kind(10)
	KindDropGroup = journal.Kind(11)
	KindOffsets   = journal.Kind(12)
	KindLoss      = journal.Kind(13)
	KindAccess    = journal.Kind(14)

	kindSlaves = journal.Kind(15) // n × i64 broker id

	// KindHalf is a message that awaits its transaction's outcome. It is laid out like
	// KindHeld, due when it may first be checked. A later copy moves it.
	KindHalf = journal.Kind(16)
	// KindDecided is to KindHalf what KindReleased is to KindHeld.
	KindDecided = journal.Kind(17)

	// These are the owner's alone.
	KindTransactions = journal.Kind(18)
	KindRecall       = journal.Kind(19)
	KindLocks        = journal.Kind(20)
	KindUser         = journal.Kind(21)
	KindDropUser     = journal.Kind(22)
)

const (
	topicSize   = 4
	timerSize   = 16
	trimRowSize = 16
)

var be = binary.BigEndian

// AppendTopicID appends the start of a payload that concerns a topic.
func AppendTopicID(dst []byte, id TopicID) []byte { return be.AppendUint32(dst, uint32(id)) }

// CutTopicID splits such a payload.
func CutTopicID(payload []byte) (id TopicID, rest []byte) {
	return TopicID(be.Uint32(payload)), payload[topicSize:]
}

// Stored is an entry that holds a message.
type Stored struct {
	Topic  TopicID
	Timer  Timer  // unless the message went straight to its queue
	Record []byte // encoded
}

// Unpack takes apart an entry that holds a message; for others it returns false.
func Unpack(e Entry) (m Stored, ok bool) {
	switch e.Kind {
	case kindMessage:
		m.Topic, m.Record = CutTopicID(e.Payload)
	case KindHeld, KindCarried, KindReleased, KindHalf, KindDecided:
		m.Topic, m.Record = CutTopicID(e.Payload)
		m.Timer = Timer{Due: int64(be.Uint64(m.Record)), ID: int64(be.Uint64(m.Record[8:])), Position: e.Position}
		m.Record = m.Record[timerSize:]
	default:
		return m, false
	}
	return m, true
}

func appendTimer(dst []byte, timer Timer) []byte {
	return be.AppendUint64(be.AppendUint64(dst, uint64(timer.Due)), uint64(timer.ID))
}

func decodeRecord(e Entry, m Stored, into *message.Record) error {
	if _, err := into.Decode(m.Record); err != nil {
		return fmt.Errorf("log position %d: %w", e.Position, err)
	}
	return nil
}

func appendTrim(dst []byte, start int64, queues []Queue, oldest map[Queue]int64) []byte {
	dst = be.AppendUint64(dst, uint64(start))
	for _, q := range queues {
		dst = be.AppendUint64(be.AppendUint32(AppendTopicID(dst, q.Topic), uint32(q.ID)), uint64(oldest[q]))
	}
	return dst
}

func decodeTrim(payload []byte) (start int64, oldest map[Queue]int64) {
	oldest = map[Queue]int64{}
	for row := range slices.Chunk(payload[8:], trimRowSize) {
		oldest[Queue{Topic: TopicID(be.Uint32(row)), ID: int32(be.Uint32(row[4:]))}] = int64(be.Uint64(row[8:]))
	}
	return int64(be.Uint64(payload)), oldest
}

// bearsOnMessages reports whether entries of a kind hold a message, or may drop one.
// A master that needs a slave never commits those alone.
func bearsOnMessages(kind journal.Kind) bool {
	switch kind {
	case kindMessage, KindHeld, KindCarried, KindReleased, KindHalf, KindDecided, KindTransactions, KindRecall:
		return true
	}
	return false
}
