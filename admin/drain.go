package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/apogee-mq/apogee/internal/wire"
)

const (
	// defaultDrainWait outlasts the 30 s between a stock client's looks at its routes.
	defaultDrainWait = 35 * time.Second
	surveyInterval   = time.Second
	mostTopicsNamed  = 20
)

// DrainOptions configures Drain.
type DrainOptions struct {
	// Wait is how long producers get to move to other groups before their sends are
	// refused. The default is 35 s; a negative value waits for none.
	Wait time.Duration
	// Timeout bounds the wait for consumers that follows. The default is no bound.
	Timeout time.Duration
	// Force drains a group even if some topic can be written nowhere else. It does not
	// wait for timers, open transactions or groups without members, and closes reads at
	// the Timeout instead of failing.
	Force bool
	// Progress, if set, hears of each step and, about once a second, of what holds it up.
	Progress func(step string, blockers []string)
}

// Drain takes a broker group out of service without failing a send. It closes the
// group's write routes, waits for producers to move, refuses sends, waits until nothing
// is left to read, and closes reads. The group stays closed, across restarts too,
// until Undrain. After a failure, call Drain again to go on from where it stopped.
//
// It returns sentences on what the group still holds, such as dead letters. Those
// messages stay in its store, and can be read again after Undrain.
func (c *Client) Drain(ctx context.Context, name string, options DrainOptions) (left []string, err error) {
	m, err := c.findMaster(ctx, name)
	if err != nil {
		return nil, err
	}
	if options.Progress == nil {
		options.Progress = func(string, []string) {}
	}
	d := drain{m, options}
	state, err := c.inspect(ctx, m.address)
	if err != nil {
		return nil, err
	}
	if state.Permission&wire.PermWrite != 0 {
		if err := d.closeWrites(ctx, state); err != nil {
			return nil, err
		}
	}
	return d.closeReads(ctx, state.Permission&^wire.PermWrite)
}

type drain struct {
	master
	DrainOptions
}

// closeWrites steers producers away before it refuses them, since stock clients do
// not retry an asynchronous send.
func (d drain) closeWrites(ctx context.Context, state brokerState) error {
	if !d.Force {
		if err := d.checkOthersCanTakeOver(ctx); err != nil {
			return err
		}
	}
	if !state.stock {
		if err := d.set(ctx, draining(true)); err != nil {
			return err
		}
	}
	var missed []string
	for _, nameServer := range d.nameServers {
		if _, err := d.cluster.Call(ctx, nameServer, wire.NewRequest(wire.WipeWritePerm, "brokerName", d.group.Name)); err != nil {
			missed = append(missed, fmt.Sprintf("a name server was not told: %v", err))
		}
	}
	d.Progress("closed the write routes", missed)

	for end := time.Now().Add(cmp.Or(d.Wait, defaultDrainWait)); time.Now().Before(end); {
		d.Progress("waiting for producers to move", []string{time.Until(end).Round(time.Second).String() + " to go"})
		if err := pause(ctx, min(time.Until(end), time.Second)); err != nil {
			return err
		}
	}
	if err := d.set(ctx, permission(state.Permission&^wire.PermWrite)); err != nil {
		return err
	}
	d.Progress("refusing sends", nil)
	return nil
}

func (d drain) checkOthersCanTakeOver(ctx context.Context) error {
	topics, err := d.soleTopics(ctx)
	if err != nil || len(topics) == 0 {
		return err
	}
	named := strings.Join(topics[:min(len(topics), mostTopicsNamed)], ", ")
	if len(topics) > mostTopicsNamed {
		named += fmt.Sprintf(" and %d more", len(topics)-mostTopicsNamed)
	}
	return fmt.Errorf("%s is the only group that takes sends to %s, so they would fail; create or open each topic on another group, or force the drain",
		d.group.Name, named)
}

// closeReads takes the group from perm, which lacks the write bit, to neither bit.
func (d drain) closeReads(ctx context.Context, perm wire.Perm) (left []string, err error) {
	wasOpen, start := perm&wire.PermRead != 0, time.Now()
	closed := !wasOpen
	waitFor := resting
	if d.Force {
		waitFor = moving
	}
	s, err := d.survey(ctx, survey{}) // the mark that traffic is measured from
	for err == nil {
		if err = pause(ctx, surveyInterval); err != nil {
			break
		}
		if s, err = d.survey(ctx, s); err != nil {
			break
		}
		blockers := s.list(moving, waitFor)
		late := d.Timeout > 0 && time.Since(start) >= d.Timeout
		done := len(blockers) == 0 || d.Force && (late || !wasOpen)
		switch {
		case done && closed:
			return s.list(moving, unwanted), nil
		case done:
			// A send-back or one-way send may get in just before this, so look once more.
			closed, err = true, d.set(ctx, permission(perm&^wire.PermRead))
			if err == nil {
				d.Progress("closed reads", nil)
			}
			continue
		case !wasOpen:
			return nil, stillHolds(d.group.Name+" is already closed to consumers", blockers, "undrain it and drain it again, or force the drain")
		case closed:
			closed, err = false, d.set(ctx, permission(perm))
		}
		if late && err == nil {
			return nil, stillHolds(fmt.Sprintf("%s is not drained after %v", d.group.Name, d.Timeout), blockers,
				"it refuses sends and still serves consumers; drain it again to wait on, force the drain, or undrain it")
		}
		d.Progress("waiting for consumers", blockers)
	}
	return nil, err
}

func stillHolds(problem string, blockers []string, advice string) error {
	return errors.New(problem + ":\n  " + strings.Join(blockers, "\n  ") + "\n" + advice)
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
