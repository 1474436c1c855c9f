package store

import (
	"encoding/json"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee-mq/apogee/internal/store/index"
	"github.com/apogee-mq/apogee/internal/wait"
)

const (
	// checkpointEveryBytes bounds what a restart replays.
	checkpointEveryBytes = 64 << 20
	// A large state is saved less often, so that snapshots stay a small share of
	// what is written.
	logBytesPerSnapshotByte = 32
)

// janitor does the store's background work, one job at a time: checkpoints, and
// with them retention.
type janitor struct {
	writer    *writer
	snapshots *snapshotFolder
	retention *retainer
	id        ID
	logger    *slog.Logger

	// provisional is an end of the log at which the state lacks entries that another
	// replica may yet supply, so that a snapshot would only make that last.
	provisional int64

	working        sync.Mutex
	stopped        bool         // the store is closing, so no more is committed
	nextCheckpoint atomic.Int64 // a position
	checkpointDue  chan struct{}
}

func newJanitor(config Config, features Features, w *writer, snapshots *snapshotFolder, id ID) *janitor {
	j := &janitor{writer: w, snapshots: snapshots, id: id, logger: config.Logger, checkpointDue: make(chan struct{}, 1)}
	j.retention = &retainer{policy: config.currentRetention, writer: w, features: features, logger: config.Logger, reclaim: j.reclaim}
	if len(snapshots.positions) > 0 {
		j.schedule(snapshots.positions[0], 0)
	}
	return j
}

func (j *janitor) schedule(last int64, snapshotSize int) {
	every := min(checkpointEveryBytes, j.writer.segmentSize/2)
	j.nextCheckpoint.Store(last + max(every, int64(snapshotSize)*logBytesPerSnapshotByte))
}

func (j *janitor) noteDurable(position int64) {
	if position >= j.nextCheckpoint.Load() {
		wait.Poke(j.checkpointDue)
	}
}

func (j *janitor) run(stop <-chan struct{}) {
	ticker := time.NewTicker(j.retention.policy().Interval)
	defer ticker.Stop()
	starved := j.writer.space.starved
	for {
		select {
		case <-stop:
			return
		case <-j.checkpointDue:
			if j.writer.log.Durable() >= j.nextCheckpoint.Load() {
				j.work(func() {
					j.checkpoint()
					j.retention.measure() // the disk can fill much faster than the ticker ticks
				})
			}
		case <-starved:
			j.work(func() { j.retention.clean(stop, true) })
			starved = nil // every refused send would ask again
		case <-ticker.C:
			j.work(func() { j.retention.clean(stop, false) })
			starved = j.writer.space.starved
		}
	}
}

func (j *janitor) work(job func()) {
	j.working.Lock()
	defer j.working.Unlock()
	job()
}

// checkpoint saves the index and a snapshot, and deletes the trimmed segments that
// no restart can need any more. A failure only makes the next start slower.
func (j *janitor) checkpoint() bool {
	var (
		position int64
		shape    history
		indexed  *index.Checkpoint
		encoders = map[string]func() []byte{}
	)
	j.writer.inspect(func(m *machine, end int64) {
		position, shape, indexed = end, m.history.clone(), m.index.Checkpoint(end)
		for name, state := range m.states {
			encoders[name] = state.Snapshot()
		}
	})
	if j.writer.commits.sync() != nil || position > 0 && position == j.provisional || !j.committed(position) {
		return false
	}
	if err := indexed.Save(); err != nil {
		j.logger.Warn("cannot save the index; it stays in memory", "error", err)
	}

	s := snapshot{stamp{j.id, position}, map[string][]byte{queuesPart: indexed.State()}}
	s.parts[historyPart], _ = json.Marshal(shape) // plain numbers
	for name, encode := range encoders {
		s.parts[name] = encode()
	}
	encoded := s.encode()
	j.schedule(position, len(encoded))
	err := j.writer.space.insist(func() error { return j.snapshots.save(position, encoded) })
	if err == nil {
		err = j.writer.log.RemoveBefore(min(shape.start(), j.snapshots.replayFrom()))
	}
	if err != nil {
		j.logger.Error("cannot finish a checkpoint", "error", err)
	}
	return err == nil
}

// committed waits for a position's commit, if that is on its way.
func (j *janitor) committed(position int64) bool {
	commits := j.writer.commits
	if commits.quorum.Load().Lacking == nil && !j.stopped {
		_ = commits.await(Wait{Position: position}) // the position says it all
	}
	return commits.position.Load() >= position
}

// reclaim deletes the segments before start. That takes two checkpoints if the
// older of the kept snapshots still lies in them.
func (j *janitor) reclaim(start int64) bool {
	for range 2 {
		if j.writer.log.Start() < start && !j.checkpoint() {
			return false
		}
	}
	return true
}
