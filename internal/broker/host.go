package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee-mq/apogee/internal/broker/group"
	"github.com/apogee-mq/apogee/internal/broker/pull"
	"github.com/apogee-mq/apogee/internal/namesrv"
	"github.com/apogee-mq/apogee/internal/remoting"
	"github.com/apogee-mq/apogee/internal/replica"
	"github.com/apogee-mq/apogee/internal/store"
	"github.com/apogee-mq/apogee/internal/wire"
)

// retireWait is how long a change of role waits for clients that do not read, before
// it closes every connection.
const retireWait = 3 * time.Second

// host holds what outlasts one opening of the store, and says whether clients are
// served. Replication changes a store only while it is closed to them, and the
// state is then built anew from the log.
type host struct {
	ctx    context.Context
	fail   context.CancelCauseFunc
	config Config
	live   liveConfig

	server    *remoting.Server
	registrar atomic.Pointer[namesrv.Registrar]
	master    *replica.Master // nil on a fixed slave
	forwarder *forwarder      // nil on a fixed master
	elected   *elected        // nil without a controller
	members   *group.Members
	current   atomic.Pointer[service]
	serving   atomic.Pointer[sessions] // nil while it recovers

	leads   atomic.Bool
	slaveID atomic.Int64
	// frozen, if set, is what the name servers hear in place of the truth.
	frozen atomic.Pointer[namesrv.Status]
	moving sync.Mutex // held while an operator moves the master

	mu  sync.Mutex
	now standing
}

// standing is what a broker is doing.
type standing struct {
	state   wire.ReplicaState
	problem string
	since   time.Time     // when it last stopped serving
	changed chan struct{} // closed when there is news for a request that waits
}

func newHost(ctx context.Context, fail context.CancelCauseFunc, config Config) *host {
	h := &host{ctx: ctx, fail: fail, config: config, members: group.NewMembers(group.Parser{NoSQL: !config.Messaging.SQL}),
		now: standing{state: wire.Recovering, problem: "starting", since: time.Now(), changed: make(chan struct{})}}
	h.live.follow(&h.config)
	h.members.Quiet = func(name string) bool { return h.current.Load().data.groups.Quiet(name) }
	return h
}

// id returns the broker's id in routes.
func (h *host) id() int64 {
	if h.leads.Load() {
		return wire.MasterID
	}
	return h.slaveID.Load()
}

func (h *host) standing() standing {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.now
}

// stand changes what the broker is doing, and tells the log and the name servers.
func (h *host) stand(state wire.ReplicaState, problem string) {
	h.mu.Lock()
	old := h.now
	h.now.state, h.now.problem = state, problem
	recovering, was := state == wire.Recovering, old.state == wire.Recovering
	if recovering && !was {
		h.now.since = time.Now()
	}
	if recovering {
		h.serving.Store(nil)
	}
	if recovering != was && h.frozen.Load() == nil {
		h.registrar.Load().Refresh() // before anyone can wait for it
	}
	h.mu.Unlock()
	h.wakeGates()

	switch {
	case state == old.state && problem == old.problem:
	case problem != "":
		h.config.Logger.Warn("the broker is "+string(state), "because", problem)
	default:
		h.config.Logger.Info("the broker is " + string(state))
	}
}

// steerTo tells requests of an election. If that is this broker's, those for the master
// wait for it to lead, though its service as a slave is still open.
func (h *host) steerTo(elected *destination) {
	h.mu.Lock()
	if h.forwarder.elected.Swap(elected) != here && elected == here {
		h.now.since = time.Now()
	}
	h.mu.Unlock()
	h.wakeGates()
}

func (h *host) wakeGates() {
	h.mu.Lock()
	defer h.mu.Unlock()
	close(h.now.changed)
	h.now.changed = make(chan struct{})
}

// awaitState reports whether the broker came to be in one of the states before ctx ended.
func (h *host) awaitState(ctx context.Context, states ...wire.ReplicaState) bool {
	for now := h.standing(); !slices.Contains(states, now.state); now = h.standing() {
		select {
		case <-now.changed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (h *host) open() error {
	lot := pull.NewLot()
	d, err := openData(h.config, h.members, lot)
	if err == nil {
		h.install(d, lot)
	}
	return err
}

func (h *host) install(d *data, lot *pull.Lot) {
	s := newService(d, h.members, lot)
	s.watch(func() { h.fail(errors.New("the store has stopped")) }) // closing it gives the cause
	h.current.Store(s)
}

// retireService makes requests wait for the next service, and keeps their connections.
func (h *host) retireService() {
	h.mu.Lock()
	if h.serving.Swap(nil) != nil {
		h.now.since = time.Now()
	}
	h.mu.Unlock()
	defer time.AfterFunc(retireWait, h.server.Disconnect).Stop()
	_ = h.current.Load().quiesce() // offsets that cannot be written cost only duplicates
}

// renewService readies the open store to be served in another role.
func (h *host) renewService() {
	h.retireService()
	old := h.current.Load()
	h.install(old.data, old.lot)
}

func (h *host) closeStore() error {
	s := h.current.Load()
	_ = s.quiesce() // if that is yet to do, no client was served
	return s.data.close()
}

// reopenQuietly builds the state anew from the log, once the service has retired.
func (h *host) reopenQuietly(why string) error {
	h.stand(wire.Recovering, why)
	err := h.closeStore()
	if err == nil {
		err = h.open()
	}
	if err != nil {
		h.fail(err)
	}
	return err
}

func (h *host) close() error {
	if h.master != nil {
		h.master.Close()
	}
	return h.closeStore()
}

// The methods of replica.SlaveHost follow.

func (h *host) Store() *store.Store { return h.current.Load().data.store }

func (h *host) Reopen(why string, change func(*store.Store) error) error {
	h.stand(wire.Recovering, why)
	h.server.Disconnect()
	old := h.current.Load()
	_ = old.quiesce() // offsets that cannot be written cost only duplicates
	changeErr := change(old.data.store)
	return cmp.Or(h.reopenQuietly(why), changeErr)
}

func (h *host) Group(ctx context.Context) replica.Group {
	const askTimeout = time.Second // bounds what a frozen name server costs
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	view := h.registrar.Load().Group(ctx)
	group := replica.Group{StoreID: view.StoreID, Epoch: view.Epoch, Position: view.Position, HadSlaves: view.HadSlaves}
	for _, r := range view.Replicas {
		if r.ID == 0 {
			group.Master, group.MasterReplication, group.MasterServes = r.Address, r.ReplicationAddress, !r.Recovering
		} else {
			group.Slaves = append(group.Slaves, r.ID)
		}
	}
	return group
}

func (h *host) Waiting(problem string) {
	if h.forwarder != nil {
		h.forwarder.linked.Store(nil)
	}
	if h.leads.Load() || h.Store().Progress().Written == 0 {
		h.stand(wire.Recovering, problem)
		return
	}
	h.serve(wire.Detached, problem)
}

func (h *host) Linked(address string) {
	h.link(destination{address: address})
}

func (h *host) link(master destination) {
	h.forwarder.linked.Store(&master)
	h.serve(wire.Following, "")
}

func (h *host) Offsets() (encoded []byte, handed func()) {
	return h.current.Load().data.offsets.Unlogged()
}
