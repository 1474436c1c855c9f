package stats

import (
	"sync/atomic"
	"time"
)

// TickInterval is the finest step of history.
const TickInterval = 10 * time.Second

// History is three rings of marks, each coarser and longer than the last. All series
// are marked at the same times, so a new one's marks are rightly zero.
const (
	minuteMarks = 7
	hourMarks   = 13
	dayMarks    = 25
	allMarks    = minuteMarks + hourMarks + dayMarks
)

// Counts is an amount of traffic.
type Counts struct{ Requests, Messages, Bytes int64 }

func (c Counts) plus(more Counts) Counts {
	return Counts{c.Requests + more.Requests, c.Messages + more.Messages, c.Bytes + more.Bytes}
}

func (c Counts) minus(earlier Counts) Counts {
	return Counts{c.Requests - earlier.Requests, c.Messages - earlier.Messages, c.Bytes - earlier.Bytes}
}

// Window is the traffic of a span of time that ends now.
type Window struct {
	Counts
	Span time.Duration
}

// PerSecond turns one of the window's counts into a rate.
func (w Window) PerSecond(count int64) float64 {
	return float64(count) / max(w.Span, time.Second).Seconds()
}

type series struct {
	requests, messages, bytes atomic.Int64
	marks                     [allMarks]Counts
}

func (s *series) add(c Counts) {
	s.requests.Add(c.Requests)
	s.messages.Add(c.Messages)
	s.bytes.Add(c.Bytes)
}

func (s *series) load() Counts { return Counts{s.requests.Load(), s.messages.Load(), s.bytes.Load()} }

func (s *series) record(marks []int, c Counts) {
	for _, mark := range marks {
		s.marks[mark] = c
	}
}

// timeline knows when each mark was made.
type timeline struct {
	times [allMarks]time.Time
	rings [3]ring
}

type ring struct {
	first, size int // its part of the marks
	step        time.Duration
	newest      int // from first
}

func newTimeline(start time.Time) timeline {
	t := timeline{rings: [...]ring{
		{first: 0, size: minuteMarks, step: TickInterval},
		{first: minuteMarks, size: hourMarks, step: 5 * time.Minute},
		{first: minuteMarks + hourMarks, size: dayMarks, step: time.Hour},
	}}
	for mark := range t.times {
		t.times[mark] = start
	}
	return t
}

// advance returns the marks that are due to be made anew.
func (t *timeline) advance(now time.Time) (due []int) {
	for i := range t.rings {
		// A tick may come a little early.
		if r := &t.rings[i]; now.Sub(t.times[r.first+r.newest]) >= r.step-TickInterval/2 {
			r.newest = (r.newest + 1) % r.size
			t.times[r.first+r.newest] = now
			due = append(due, r.first+r.newest)
		}
	}
	return due
}

func (t *timeline) nearest(when time.Time) (best int) {
	for mark, made := range t.times {
		if made.Sub(when).Abs() < t.times[best].Sub(when).Abs() {
			best = mark
		}
	}
	return best
}
