package broker_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/apogee-mq/apogee/internal/broker"
	"github.com/apogee-mq/apogee/internal/disk"
	"github.com/apogee-mq/apogee/internal/disk/crashfs"
	"github.com/apogee-mq/apogee/internal/wire"
)

// slowDisk calls a function before each read.
type slowDisk struct {
	disk.FS
	before func()
}

func (d slowDisk) Open(path string) (disk.File, error) {
	file, err := d.FS.Open(path)
	return slowFile{file, d.before}, err
}

type slowFile struct {
	disk.File
	before func()
}

func (f slowFile) ReadAt(p []byte, offset int64) (int, error) {
	f.before()
	return f.File.ReadAt(p, offset)
}

func TestPullThatQueuedTooLongForTheDiskIsToldToAskAgain(t *testing.T) {
	fs := crashfs.New(1 << 30)
	s := start(t, on(fs))
	s.dial().ok(send("cold", nil))
	s.stop()

	var hang atomic.Bool
	var ahead atomic.Int64
	reading, resume := make(chan struct{}), make(chan struct{})
	p := start(t, func(c *broker.Config) {
		c.Store.Now = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
		c.Store.FS = slowDisk{fs, func() {
			if hang.CompareAndSwap(true, false) {
				close(reading)
				<-resume
			}
		}}
	}).dial()
	hang.Store(true)
	first := p.begin(pull(0, nil))
	<-reading
	second := p.conn.Begin(pull(0, nil))
	p.offset(wire.MaxOffset) // its answer shows that the second pull is queued
	ahead.Store(int64(3 * time.Second))
	close(resume)
	expectPull(t, first(), wire.Success, 1, "cold")
	late, err := second(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	expectPull(t, late, wire.PullRetry, 0, "")
	expectPull(t, p.call(pull(0, nil)), wire.Success, 1, "cold")
}
