package broker

import (
	"cmp"
	"context"
	"time"

	"github.com/apogee-mq/apogee/internal/replica"
	"github.com/apogee-mq/apogee/internal/store"
	"github.com/apogee-mq/apogee/internal/wire"
)

// This file has what replication asks of the host: the methods of replica.SlaveHost.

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
