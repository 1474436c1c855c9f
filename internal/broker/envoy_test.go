package broker

import (
	"testing"
	"time"

	"github.com/apogee-mq/apogee/internal/wire"
)

func TestElectedReplicaThatStartsANewRunStopsHoldingRequests(t *testing.T) {
	h := openHost(t)
	h.forwarder = newForwarder(nil)
	e := newEnvoy(h)
	e.own.badge = badge{Token: "own", ID: 1}.withNewRun(true)
	e.hear(wire.Assignment{Group: wire.GroupRecord{
		Epoch: 2, Master: 1, InSync: map[int64]string{1: e.own.badge.run()},
		Members: map[int64]wire.Member{1: {Token: "own", Address: h.config.Identity.Address}},
	}}, time.Now())
	query := wire.NewRequest(wire.QueryOffset)
	if h.forwarder.masterFor(query) != here {
		t.Error("requests do not wait for the elected replica")
	}
	e.own.badge = e.own.badge.withNewRun(false) // a copy has replaced its log meanwhile
	if _, p, _ := e.nextPart(t.Context()); p.leads || h.forwarder.masterFor(query) != nil {
		t.Errorf("its part is %+v, and requests go to %v; want a slave that serves them", p, h.forwarder.masterFor(query))
	}
}
