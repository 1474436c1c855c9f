package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/apogee-mq/apogee/bench/internal/host"
	"github.com/apogee-mq/apogee/bench/internal/report"
)

// thawTime lets a server run the timers that fell due while it was frozen.
const thawTime = 200 * time.Millisecond

// turnGrace is how much longer than its load a turn may take before the server
// counts as hung. It covers starting a JVM and sending it a million messages.
const turnGrace = 5 * time.Minute

// compare runs one workload on each product in turn, and leaves nothing in dir.
func compare(ctx context.Context, w workload, opts options, dir string) (_ []report.Row, err error) {
	dir = filepath.Join(dir, w.name)
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	sites := make([]*site, len(opts.products))
	for i, name := range opts.products {
		product, err := w.product(ctx, name)
		if err != nil {
			return nil, err
		}
		sites[i] = &site{product: product, dir: filepath.Join(dir, name)}
	}
	defer func() {
		for _, s := range sites {
			s.close()
		}
	}()

	trials := map[*site]trial{}
	err = takeTurns(ctx, sites, opts.jitWarmUp, func(ctx context.Context, s *site) (err error) {
		trials[s], err = w.setUp(ctx, s)
		if warmUp := opts.warmUp(w, s.product.String()); err == nil && warmUp > 0 {
			log.Printf("%s %s: warming up for %s", w.name, s.product, warmUp)
			_, err = trials[s].run(ctx, warmUp)
		}
		return err
	})
	if err != nil {
		return nil, err
	}

	rows := make([]report.Row, len(w.figures))
	for range opts.runs {
		err := takeTurns(ctx, sites, opts.duration, func(ctx context.Context, s *site) error {
			readings, err := trials[s].run(ctx, opts.duration)
			if err == nil {
				record(rows, w, s.product.String(), readings)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}

	err = takeTurns(ctx, sites, 0, func(ctx context.Context, s *site) error {
		if verify := trials[s].verify; verify != nil {
			return verify(ctx)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return rows, nil
}

func record(rows []report.Row, w workload, product string, readings []report.Reading) {
	for i, reading := range readings {
		row := &rows[i]
		row.Figure = w.figures[i]
		if product == apogee {
			row.Apogee = append(row.Apogee, reading)
		} else {
			row.Stock = append(row.Stock, reading)
		}
		log.Printf("%s %s: %s", w.name, product, row.Describe(reading))
	}
}

// takeTurns gives each site the machine to itself for one call of work: the
// others are frozen, and what they wrote is on disk.
func takeTurns(ctx context.Context, sites []*site, loadTime time.Duration, work func(context.Context, *site) error) error {
	turn := func(s *site) error {
		ctx, cancel := context.WithTimeout(ctx, loadTime+turnGrace)
		defer cancel()
		host.FlushPageCache()
		if err := s.thaw(); err != nil {
			return err
		}
		time.Sleep(thawTime)
		if err := work(ctx, s); err != nil {
			return errors.Join(err, s.deaths())
		}
		return s.freeze()
	}
	for _, s := range sites {
		if err := turn(s); err != nil {
			return fmt.Errorf("%s: %w", s.product, err)
		}
	}
	return nil
}
