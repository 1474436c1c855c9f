package store

import (
	"slices"
	"sync"
	"time"
)

// waiters holds those who wait for a commit, each for a bounded time.
type waiters struct {
	timeout time.Duration

	mu    sync.Mutex
	list  []waiter // by deadline
	timer *time.Timer
	armed bool
}

type waiter struct {
	position int64
	deadline time.Time
	done     func(error)
}

func (ws *waiters) add(position int64, done func(error)) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.list = append(ws.list, waiter{position, time.Now().Add(ws.timeout), done})
	ws.arm()
}

// arm leaves a running timer alone: nearly every waiter is long gone when it fires.
func (ws *waiters) arm() {
	if ws.armed || len(ws.list) == 0 {
		return
	}
	ws.armed = true
	if wait := time.Until(ws.list[0].deadline); ws.timer == nil {
		ws.timer = time.AfterFunc(wait, ws.expire)
	} else {
		ws.timer.Reset(wait)
	}
}

func (ws *waiters) expire() {
	now := time.Now()
	ws.release(func(w waiter) bool { return !w.deadline.After(now) }, ErrCommitTimeout)
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.armed = false
	ws.arm()
}

// release ends the wait of those that it picks.
func (ws *waiters) release(pick func(waiter) bool, result error) {
	var few [8]waiter
	picked := few[:0]
	ws.mu.Lock()
	ws.list = slices.DeleteFunc(ws.list, func(w waiter) bool {
		if !pick(w) {
			return false
		}
		picked = append(picked, w)
		return true
	})
	ws.mu.Unlock()
	for _, w := range picked {
		w.done(result)
	}
}
