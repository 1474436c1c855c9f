package store

import (
	"slices"
	"sync"
	"time"
)

// waiters holds those who wait for a commit, each for a bounded time.
type waiters struct {
	timeout  time.Duration
	timedOut func(Wait) error

	mu    sync.Mutex
	list  []waiter // by deadline
	timer *time.Timer
	armed bool
}

type waiter struct {
	Wait
	deadline time.Time
	done     func(error)
	result   error
}

func (ws *waiters) add(w Wait, done func(error)) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.list = append(ws.list, waiter{Wait: w, deadline: time.Now().Add(ws.timeout), done: done})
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
	ws.pick(func(w waiter) (bool, error) { return !w.deadline.After(now), ws.timedOut(w.Wait) })
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.armed = false
	ws.arm()
}

// release ends the waits that are over.
func (ws *waiters) release(outcome func(Wait) (over bool, err error)) {
	ws.pick(func(w waiter) (bool, error) { return outcome(w.Wait) })
}

func (ws *waiters) pick(outcome func(waiter) (over bool, err error)) {
	var few [4]waiter
	picked := few[:0]
	ws.mu.Lock()
	ws.list = slices.DeleteFunc(ws.list, func(w waiter) (over bool) {
		if over, w.result = outcome(w); over {
			picked = append(picked, w)
		}
		return over
	})
	ws.mu.Unlock()
	for _, w := range picked {
		w.done(w.result)
	}
}
