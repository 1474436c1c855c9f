package client

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/apogee-mq/apogee/internal/cluster"
)

const (
	pullHold       = 15 * time.Second
	retryPause     = 500 * time.Millisecond
	routeInterval  = 5 * time.Second
	offsetNotKnown = -1
)

// fetcher pulls each queue on a goroutine of its own, one batch ahead of Read.
type fetcher struct {
	source  *source
	logger  *slog.Logger
	batches chan batch
	running sync.WaitGroup
	failing sync.Map // by broker name, so that its queues share one log line
}

func (f *fetcher) start(ctx context.Context, offsets map[cluster.Queue]int64) {
	followed := map[cluster.Queue]bool{}
	follow := func(queue cluster.Queue, offset int64) {
		if !followed[queue] {
			followed[queue] = true
			f.running.Go(func() { f.follow(ctx, queue, offset) })
		}
	}
	for queue, offset := range offsets {
		follow(queue, offset)
	}
	f.running.Go(func() {
		for pause(ctx, routeInterval) {
			targets, _ := f.source.refreshRoute(ctx) // on failure the last route stays in use
			for _, target := range targets {
				follow(target.Queue, offsetNotKnown)
			}
		}
	})
}

func (f *fetcher) follow(ctx context.Context, queue cluster.Queue, offset int64) {
	for ctx.Err() == nil {
		began := time.Now()
		b, err := f.fetch(ctx, queue, offset)
		if ctx.Err() != nil {
			return
		}
		f.report(queue.Broker, err)
		if err != nil || b.next == offset {
			pause(ctx, retryPause-time.Since(began))
			continue
		}
		select {
		case f.batches <- b:
			offset = b.next
		case <-ctx.Done():
		}
	}
}

func (f *fetcher) fetch(ctx context.Context, queue cluster.Queue, offset int64) (batch, error) {
	if offset != offsetNotKnown {
		return f.source.pull(ctx, queue, offset, pullHold)
	}
	// A queue that has appeared since the opening may hold messages sent since then.
	offset, err := f.source.startOffset(ctx, queue, FromFirst)
	return batch{queue: queue, next: offset}, err
}

func (f *fetcher) report(broker string, err error) {
	if err == nil {
		if _, was := f.failing.LoadAndDelete(broker); was {
			f.logger.Info("reading from a broker again", "broker", broker)
		}
	} else if !errors.Is(err, errNotRouted) {
		if _, was := f.failing.LoadOrStore(broker, true); !was {
			f.logger.Warn("cannot read from a broker; trying until it answers", "broker", broker, "cause", err)
		}
	}
}

// pause waits, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
