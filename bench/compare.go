package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/apogee-mq/apogee/bench/internal/host"
	"github.com/apogee-mq/apogee/bench/internal/report"
)

// thawTime lets a server run the timers that fell due while it was frozen.
const thawTime = 200 * time.Millisecond

// turnGrace is how much longer than its load a turn may take before the server
// counts as hung. It covers starting a JVM and sending it a million messages.
const turnGrace = 5 * time.Minute

// compare runs one workload at each of its sites in turn.
func compare(ctx context.Context, w workload, opts options, sites *estate) (rows []report.Row, err error) {
	entrants, err := sites.lease(ctx, w)
	if err == nil {
		rows, err = measure(ctx, w, opts, entrants)
	}
	return rows, errors.Join(err, sites.release(w, entrants, err == nil))
}

func measure(ctx context.Context, w workload, opts options, entrants []*entrant) ([]report.Row, error) {
	if len(entrants) == 0 {
		return nil, nil
	}
	err := takeTurns(ctx, entrants, opts.warmUpLimit, func(ctx context.Context, e *entrant) (err error) {
		if e.trial, err = e.setUp(ctx, e.site); err != nil || w.cold {
			return err
		}
		return warmUp(ctx, opts, e)
	})
	if err != nil {
		return nil, err
	}
	rows, err := runAll(ctx, w, opts, entrants)
	if err != nil {
		return nil, err
	}
	err = takeTurns(ctx, entrants, 0, func(ctx context.Context, e *entrant) error {
		if e.verify == nil {
			return nil
		}
		return e.verify(ctx)
	})
	if err != nil {
		return nil, err
	}
	if w.draw != nil {
		return nil, w.draw(opts, entrants)
	}
	if w.rival != nil {
		third := len(rows) / 3
		for i := range third {
			rows[2*third+i] = report.Share(w.figures[2*third+i], rows[third+i], rows[i])
		}
	}
	return rows, nil
}

func runAll(ctx context.Context, w workload, opts options, entrants []*entrant) (_ []report.Row, err error) {
	stopProfiles, err := startProfiles(ctx, opts.profileDir, entrants)
	defer func() { err = errors.Join(err, stopProfiles()) }()
	if w.once {
		opts.runs = 1
	}
	rows, order := make([]report.Row, len(w.figures)), slices.Clone(entrants)
	for run := 0; run < opts.runs && err == nil; run++ {
		err = takeTurns(ctx, order, max(opts.duration, w.lasts), func(ctx context.Context, e *entrant) error {
			readings, err := e.run(ctx, opts.duration)
			if err == nil {
				record(rows, w, e, readings)
			}
			return err
		})
		if w.rival != nil {
			slices.Reverse(order) // a share is close to 100%, so even going first could decide it
		}
	}
	return rows, err
}

func record(rows []report.Row, w workload, e *entrant, readings []report.Reading) {
	if w.draw != nil {
		e.runs = append(e.runs, readings)
		return
	}
	for i, reading := range readings {
		row := &rows[e.firstFigure+i]
		row.Figure = w.figures[e.firstFigure+i]
		if e.product.String() == apogee {
			row.Apogee = append(row.Apogee, reading)
		} else {
			row.Peer = append(row.Peer, reading)
		}
		log.Printf("%s %s: %s", w.name, e.product, row.Describe(reading))
	}
}

// takeTurns gives each site the machine to itself for one call of work: the
// others are frozen, and what they wrote is on disk.
func takeTurns(ctx context.Context, sites []*entrant, loadTime time.Duration, work func(context.Context, *entrant) error) error {
	turn := func(s *entrant) error {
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
