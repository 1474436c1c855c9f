package store

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee-mq/apogee/internal/disk"
	"github.com/apogee-mq/apogee/internal/store/index"
	"github.com/apogee-mq/apogee/internal/store/journal"
)

// syncEveryBytes starts an fsync before FlushInterval is up. Small, frequent ones
// stall writes less than one large one, and leave less to rewrite after a crash.
const syncEveryBytes = 32 << 20

// ErrCommitTimeout means that entries are in the log but did not meet the flush
// rule in time. They may yet.
var ErrCommitTimeout = errors.New("stored, but the disk has not confirmed it in time")

// committer moves the written, durable and committed positions forward.
type committer struct {
	log       *journal.Log
	index     *index.Index
	meta      *metaFile
	space     *space
	syncFlush bool
	interval  time.Duration
	grown     func([]Queue)

	// applied is where the last update ended. Another goroutine can write an entry
	// before the index has it, and must not commit it then.
	applied  atomic.Int64
	position atomic.Int64
	waiters  waiters
	syncing  sync.Mutex
	wantSync chan struct{}

	failing sync.Once
	cause   error
	failed  chan struct{}
}

func (c *committer) flush() {
	if c.write() != nil {
		return
	}
	written, durable := c.log.Written(), c.log.Durable()
	if c.syncFlush {
		c.advance(durable) // an fsync may have overtaken the update
	} else {
		c.advance(written)
	}
	if unsynced := written - durable; unsynced > syncEveryBytes || c.syncFlush && unsynced > 0 {
		signal(c.wantSync)
	}
}

func (c *committer) write() error {
	if err := c.failure(); err != nil {
		return err
	}
	err := c.log.Flush()
	if disk.IsFull(err) {
		// A copy-on-write file system can run out of room that it has reserved. The
		// entries stay in memory for the next try.
		c.space.noteStarved()
	} else if err != nil {
		c.fail(err)
	}
	return err
}

// run shares each fsync among all that wait for one.
func (c *committer) run(stop <-chan struct{}, synced func(durable int64)) {
	ticker := time.NewTicker(c.interval)
	defer ticker.Stop()
	for {
		periodic := false
		select {
		case <-stop:
			return
		case <-c.failed:
			return
		case <-c.wantSync:
		case <-ticker.C:
			periodic = true
		}
		if c.sync() != nil {
			continue
		}
		if periodic {
			c.syncing.Lock() // the janitor records positions too
			c.check(c.meta.sync())
			c.syncing.Unlock()
		}
		synced(c.log.Durable())
	}
}

// sync makes all that has been appended durable.
func (c *committer) sync() error {
	c.syncing.Lock()
	defer c.syncing.Unlock()
	if err := c.write(); err != nil {
		return err
	}
	if !c.syncFlush {
		c.advance(c.log.Written())
	}
	if err := c.log.Sync(); err != nil {
		c.fail(err)
		return c.failure()
	}
	c.advance(c.log.Durable())
	c.check(c.meta.record(c.log.Durable()))
	return c.failure()
}

// check stops the store for an error about the record of the durable position. A
// record that lags for lack of room is still true.
func (c *committer) check(err error) {
	if err != nil && !disk.IsFull(err) {
		c.fail(err)
	}
}

// advance shows messages before it acknowledges them, so that a producer can read
// what it has sent.
func (c *committer) advance(to int64) {
	if to = min(to, c.applied.Load()); to <= c.position.Load() {
		return
	}
	grown := c.index.Publish(to, nil)
	for from := c.position.Load(); from < to && !c.position.CompareAndSwap(from, to); {
		from = c.position.Load()
	}
	c.waiters.release(func(w waiter) bool { return w.position <= to }, nil)
	if len(grown) > 0 {
		c.grown(grown)
	}
}

func (c *committer) after(position int64, done func(error)) {
	c.waiters.add(position, done)
	// Either may have happened just before the waiter was in the list.
	if committed := c.position.Load(); committed >= position {
		c.waiters.release(func(w waiter) bool { return w.position <= committed }, nil)
	} else if err := c.failure(); err != nil {
		c.waiters.release(func(waiter) bool { return true }, err)
	}
}

// fail stops the store. After a failed write or fsync nobody knows what the disk
// holds, and only a restart finds out.
func (c *committer) fail(cause error) {
	c.failing.Do(func() {
		c.cause = fmt.Errorf("the store has stopped: %w", cause)
		close(c.failed)
	})
	c.waiters.release(func(waiter) bool { return true }, c.cause)
}

func (c *committer) failure() error {
	select {
	case <-c.failed:
		return c.cause
	default:
		return nil
	}
}

// signal wakes whoever waits on a channel with room for one value.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
