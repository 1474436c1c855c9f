package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/apogee-mq/apogee/internal/wait"
	"github.com/apogee-mq/apogee/internal/wire"
)

// heartbeatInterval is a third of stock's, since a heartbeat is also how a dead
// connection is found where name servers are slow to tell.
const heartbeatInterval = 10 * time.Second

// Member is a client as brokers know it.
type Member struct {
	Heartbeat *wire.Command
	Farewell  *wire.Command
	// Slaves says whether slaves must know it too.
	Slaves bool
	// Joined, if set, is called after the first heartbeat on each connection.
	Joined func()
}

// Presence keeps a member known to the brokers in some routes. A broker forgets a
// member with its connection, so a lost one is replaced at once.
type Presence struct {
	routes  *Routes
	member  Member
	stop    context.CancelFunc
	running sync.WaitGroup
	greeted sync.Map // by address, the *Conn that a heartbeat last went through
}

// Announce starts sending heartbeats.
func (r *Routes) Announce(member Member) *Presence {
	ctx, stop := context.WithCancel(context.Background())
	p := &Presence{routes: r, member: member, stop: stop}
	p.running.Go(func() { p.run(ctx) })
	return p
}

func (p *Presence) run(ctx context.Context) {
	kept := map[Listing]context.CancelFunc{}
	for ctx.Err() == nil {
		changed, wanted := p.routes.Changed(), p.wanted()
		for listing, stop := range kept {
			if !wanted[listing] {
				stop()
				delete(kept, listing)
			}
		}
		for listing := range wanted {
			if kept[listing] == nil {
				listed, stop := context.WithCancel(ctx)
				kept[listing] = stop
				p.running.Go(func() { p.keep(listed, listing.Address) })
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// wanted has each broker once, in its role, so that a new master is greeted anew.
func (p *Presence) wanted() map[Listing]bool {
	listings := p.routes.Listings()
	for listing := range listings {
		if !listing.Master && (!p.member.Slaves || listings[Listing{listing.Address, true}]) {
			delete(listings, listing)
		}
	}
	return listings
}

func (p *Presence) keep(ctx context.Context, address string) {
	c := p.routes.cluster
	for backoff := (Backoff{}); ctx.Err() == nil; backoff.Wait(ctx, nil) {
		conn, err := c.Connect(ctx, address)
		for err == nil && !isClosed(conn.Done()) {
			// A broker that is only slow must not lose its connection.
			if err = p.greet(ctx, conn, heartbeatInterval); err == nil {
				backoff = Backoff{}
				c.Report("broker", address, nil)
				wait.SleepOr(ctx, heartbeatInterval, conn.Done())
				err = ctx.Err()
			}
		}
		if err != nil && ctx.Err() == nil {
			if errors.Is(err, context.DeadlineExceeded) && conn != nil {
				conn.conn.Close()
			}
			c.Report("broker", address, err)
			p.routes.Refresh()
		}
	}
}

func (p *Presence) greet(ctx context.Context, conn *Conn, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := conn.Call(ctx, p.member.Heartbeat); err != nil {
		return err
	}
	if last, _ := p.greeted.Swap(conn.address, conn); last != conn && p.member.Joined != nil {
		p.member.Joined()
	}
	return nil
}

// Ensure returns once the broker at address knows the member.
func (p *Presence) Ensure(ctx context.Context, address string) error {
	conn, err := p.routes.cluster.Connect(ctx, address)
	if last, _ := p.greeted.Load(address); err != nil || last == conn {
		return err
	}
	return p.greet(ctx, conn, callTimeout)
}

// Close stops the heartbeats and says farewell on the open connections. Its answer
// shows that the broker has read the one-way requests before it.
func (p *Presence) Close() {
	p.stop()
	p.running.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	var farewells sync.WaitGroup
	for listing := range p.wanted() {
		if conn := p.routes.cluster.pool.connected(listing.Address); conn != nil {
			// If this fails, the closing of the connection says the same.
			farewells.Go(func() { _, _ = conn.Call(ctx, p.member.Farewell) })
		}
	}
	farewells.Wait()
}
