package console

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apogee-mq/apogee/admin"
	"github.com/apogee-mq/apogee/internal/console/chart"
	"github.com/apogee-mq/apogee/internal/wait"
)

const (
	// After unwatchedAfter without a page, samples are unwatchedSlowdown times further apart.
	unwatchedAfter    = time.Minute
	unwatchedSlowdown = 6
	sampleTimeout     = 2 * time.Minute
	firstSampleWait   = 3 * time.Second
)

// snapshot is the cluster as last seen. Nothing changes it once it is published.
type snapshot struct {
	admin.Picture
	Findings []admin.Finding
	// Failure says why the latest look gave nothing, so that the picture is an older one.
	Failure string
}

// Critical reports whether any finding is.
func (s *snapshot) Critical() bool {
	return slices.ContainsFunc(s.Findings, func(f admin.Finding) bool { return f.Severity == admin.Critical })
}

func (s *snapshot) topic(name string) (admin.Topic, bool) {
	return find(s.Topics, name, func(t admin.Topic) string { return t.Name })
}

func (s *snapshot) group(name string) (admin.Group, bool) {
	return find(s.Groups, name, func(g admin.Group) string { return g.Name })
}

func find[T any](sorted []T, name string, nameOf func(T) string) (item T, found bool) {
	i, found := slices.BinarySearchFunc(sorted, name, func(item T, name string) int { return strings.Compare(nameOf(item), name) })
	if found {
		item = sorted[i]
	}
	return item, found
}

func (s *snapshot) findingsOn(concerns func(admin.Finding) bool) []admin.Finding {
	return slices.DeleteFunc(slices.Clone(s.Findings), func(f admin.Finding) bool { return !concerns(f) })
}

// sampler examines the cluster for all pages, so that open pages cost the cluster nothing.
type sampler struct {
	cluster  *admin.Client
	interval time.Duration
	history  chart.History

	seen    atomic.Pointer[snapshot]
	watched atomic.Pointer[time.Time] // when a page last asked
	first   chan struct{}             // closed after the first sample
	wake    chan struct{}
}

func newSampler(cluster *admin.Client, interval time.Duration) *sampler {
	s := &sampler{cluster: cluster, interval: interval, first: make(chan struct{}), wake: make(chan struct{}, 1)}
	s.seen.Store(&snapshot{})
	s.watched.Store(&time.Time{})
	return s
}

func (s *sampler) run(ctx context.Context) {
	took := s.sample(ctx)
	close(s.first)
	for {
		pause := max(s.interval, took) // a large cluster gets a rest as long as its examination
		if time.Since(*s.watched.Load()) > unwatchedAfter {
			pause *= unwatchedSlowdown
		}
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		case <-time.After(pause):
		}
		took = s.sample(ctx)
	}
}

func (s *sampler) sample(ctx context.Context) time.Duration {
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	if picture, findings, err := s.cluster.Doctor(ctx); err != nil {
		stale := *s.latest()
		stale.Failure = err.Error()
		s.history.Add(time.Now(), nil)
		s.seen.Store(&stale)
	} else {
		s.history.Add(picture.At, figuresOf(picture))
		s.seen.Store(&snapshot{Picture: picture, Findings: findings})
	}
	return time.Since(start)
}

// hurry has the next sample taken at once.
func (s *sampler) hurry() {
	wait.Poke(s.wake)
}

func (s *sampler) latest() *snapshot { return s.seen.Load() }

// watch is latest for a page that shows the picture.
func (s *sampler) watch(ctx context.Context) *snapshot {
	if before := s.watched.Swap(new(time.Now())); time.Since(*before) > unwatchedAfter {
		s.hurry()
	}
	select {
	case <-s.first:
	case <-ctx.Done():
	case <-time.After(firstSampleWait):
	}
	return s.latest()
}
