//go:build faults

package faults

import (
	"math/rand/v2"
	"sync"
	"syscall"
	"time"

	"github.com/apogee-mq/apogee/internal/disk/crashfs"
)

// drive is how a machine's disk behaves.
type drive struct {
	mu       sync.Mutex
	syncTime time.Duration // at most
	hooks    map[*hook]bool
}

// hook runs before each change to the disk. It may wait, but not for a dead process.
type hook func(p *process, op crashfs.Op, path string) error

func (d *drive) add(h hook) (remove func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hooks == nil {
		d.hooks = map[*hook]bool{}
	}
	d.hooks[&h] = true
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.hooks, &h)
	}
}

func isSync(op crashfs.Op) bool { return op == crashfs.OpSync || op == crashfs.OpSyncDir }

func (d *drive) interceptor(p *process) crashfs.Interceptor {
	return func(op crashfs.Op, path string) error {
		var hooks []hook
		d.mu.Lock()
		for h := range d.hooks {
			hooks = append(hooks, *h)
		}
		d.mu.Unlock()
		for _, h := range hooks {
			if p.isDead() {
				break
			}
			if err := h(p, op, path); err != nil {
				return err
			}
		}
		if isSync(op) {
			time.Sleep(rand.N(d.syncTime))
		}
		if p.isDead() {
			return syscall.EIO
		}
		return nil
	}
}

// hang holds up the calls that pick chooses.
func (d *drive) hang(pick func(crashfs.Op) bool) (release func()) {
	over := make(chan struct{})
	remove := d.add(func(p *process, op crashfs.Op, _ string) error {
		if pick(op) {
			select {
			case <-over:
			case <-p.dead:
			}
		}
		return nil
	})
	return func() {
		remove()
		close(over)
	}
}

// atCall runs do in place of the nth call from now that pick chooses.
func (d *drive) atCall(n int, pick func(crashfs.Op) bool, do func() error) (remove func()) {
	return d.add(func(_ *process, op crashfs.Op, _ string) error {
		if !pick(op) {
			return nil
		}
		d.mu.Lock()
		n--
		due := n == 0
		d.mu.Unlock()
		if due {
			return do()
		}
		return nil
	})
}

func anyCall(crashfs.Op) bool { return true }
