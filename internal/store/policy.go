package store

import (
	"slices"
	"time"

	"github.com/apogee-mq/apogee/internal/disk"
)

// Retention says when the oldest segment may go.
type Retention struct {
	// MaxAge is how long a segment is kept after its last write, read or not.
	MaxAge time.Duration
	// Hours are the hours of the local day in which segments go by age. On a filling
	// disk they go at any hour.
	Hours []int
	// Above FillingPercent of the disk, younger segments go once they have been read.
	FillingPercent int
	// Above FullPercent, sends are refused.
	FullPercent int
	// DeleteUnread lets unread segments go too, shortly before the disk is full.
	DeleteUnread bool
	// Interval is the time between looks.
	Interval time.Duration
}

func (c Config) currentRetention() Retention {
	if c.CurrentRetention != nil {
		return c.CurrentRetention()
	}
	return c.Retention
}

const (
	// A percentage of a large disk is ample room, so these override the percentages.
	neverFillingAbove = 64 << 30
	neverFullAbove    = 16 << 30
	// nearlyFullMargin is how many percentage points before full DeleteUnread acts.
	nearlyFullMargin = 5
)

// pressure is how short of room the disk is.
type pressure int

const (
	roomy pressure = iota
	filling
	nearlyFull
	full
)

func (r Retention) pressure(usage disk.Usage) pressure {
	above := func(percent int) bool { return usage.Used*100 > int64(percent)*(usage.Used+usage.Free) }
	switch {
	case usage.Free < neverFullAbove && above(r.FullPercent):
		return full
	case usage.Free < 2*neverFullAbove && above(max(r.FullPercent-nearlyFullMargin, min(r.FillingPercent, r.FullPercent))):
		return nearlyFull
	case usage.Free < neverFillingAbove && above(r.FillingPercent):
		return filling
	}
	return roomy
}

// verdict is what may happen to the oldest segment.
type verdict int

const (
	keep verdict = iota
	deleteIfRead
	deleteRegardless
)

// judge decides on the oldest segment. sealedAt is zero while that is the open one.
func (r Retention) judge(now, sealedAt time.Time, p pressure) verdict {
	open := sealedAt.IsZero()
	switch {
	case p == roomy && !slices.Contains(r.Hours, now.Hour()), open && p < full:
		return keep
	case !open && now.Sub(sealedAt) >= r.MaxAge, r.DeleteUnread && p >= nearlyFull:
		return deleteRegardless
	case p >= filling:
		return deleteIfRead
	}
	return keep
}
