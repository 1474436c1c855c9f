package broker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee-mq/apogee/internal/namesrv"
	"github.com/apogee-mq/apogee/internal/remoting"
	"github.com/apogee-mq/apogee/internal/replica"
	"github.com/apogee-mq/apogee/internal/store"
	"github.com/apogee-mq/apogee/internal/wire"
)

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
	master    *replica.Master // nil on a slave
	forwarder *forwarder      // nil on a master
	current   atomic.Pointer[service]

	mu  sync.Mutex
	now standing
}

// standing is what a broker is doing.
type standing struct {
	state   wire.ReplicaState
	problem string
	since   time.Time     // when it last began to recover
	ready   chan struct{} // closed while it serves
}

func newHost(ctx context.Context, fail context.CancelCauseFunc, config Config) *host {
	h := &host{ctx: ctx, fail: fail, config: config,
		now: standing{state: wire.Recovering, problem: "starting", since: time.Now(), ready: make(chan struct{})}}
	h.live.follow(&h.config)
	return h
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
	switch recovering, was := state == wire.Recovering, old.state == wire.Recovering; {
	case recovering && !was:
		h.now.since, h.now.ready = time.Now(), make(chan struct{})
		h.registrar.Load().Refresh()
	case was && !recovering:
		h.registrar.Load().Refresh() // before anyone can wait for it
		close(h.now.ready)
	}
	h.mu.Unlock()

	switch {
	case state == old.state && problem == old.problem:
	case problem != "":
		h.config.Logger.Warn("the broker is "+string(state), "because", problem)
	default:
		h.config.Logger.Info("the broker is " + string(state))
	}
}

func (h *host) open() error {
	s, err := openService(h.config)
	if err != nil {
		return err
	}
	s.watch(func() { h.fail(errors.New("the store has stopped")) }) // closing it gives the cause
	h.current.Store(s)
	return nil
}

func (h *host) close() error {
	if h.master != nil {
		h.master.Close()
	}
	return h.current.Load().close()
}

// The methods of replica.SlaveHost follow.

func (h *host) Store() *store.Store { return h.current.Load().data.store }

func (h *host) Reopen(why string, change func(*store.Store) error) error {
	h.stand(wire.Recovering, why)
	h.server.Disconnect()
	old := h.current.Load()
	_ = old.quiesce() // offsets that cannot be written cost only duplicates
	changeErr := change(old.data.store)
	err := old.close()
	if err == nil {
		err = h.open()
	}
	if err != nil {
		h.fail(err)
		return err
	}
	return changeErr
}

func (h *host) Group(ctx context.Context) replica.Group {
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
		h.forwarder.aim("")
	}
	if h.master != nil || h.Store().Progress().Written == 0 {
		h.stand(wire.Recovering, problem)
		return
	}
	h.serve(wire.Detached, problem)
}

func (h *host) Linked(address string) {
	h.forwarder.aim(address)
	h.serve(wire.Following, "")
}

func (h *host) Offsets() (encoded []byte, handed func()) {
	return h.current.Load().data.offsets.Unlogged()
}
