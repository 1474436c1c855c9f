package group

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/apogee-mq/apogee/internal/wire"
)

func TestLocksGrantAQueueToOneClientUntilItsLeaseEnds(t *testing.T) {
	type holding struct {
		client string
		since  time.Time
	}
	rapid.Check(t, func(t *rapid.T) {
		locks, now, model := NewLocks(), time.Unix(0, 0), map[wire.Queue]holding{}
		draw := func(t *rapid.T) (wire.LockRequest, wire.Queue) {
			q := wire.Queue{ID: rapid.Int32Range(0, 2).Draw(t, "queue")}
			return wire.LockRequest{Group: "g", ClientID: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "client"), Queues: []wire.Queue{q}}, q
		}
		t.Repeat(map[string]func(*rapid.T){
			"lock": func(t *rapid.T) {
				req, q := draw(t)
				holder, held := model[q]
				want := !held || holder.client == req.ClientID
				if got := len(locks.Lock(req, now)) == 1; got != want {
					t.Fatalf("granted: %t, want %t", got, want)
				}
				if want {
					model[q] = holding{req.ClientID, now}
				}
			},
			"unlock": func(t *rapid.T) {
				req, q := draw(t)
				if locks.Unlock(req); model[q].client == req.ClientID {
					delete(model, q)
				}
			},
			"wait": func(*rapid.T) {
				now = now.Add(Lease / 2)
				for q, holder := range model {
					if now.Sub(holder.since) >= Lease {
						delete(model, q)
					}
				}
			},
			"sweep": func(*rapid.T) { locks.Expire(now) },
			"": func(t *rapid.T) {
				if locks.Held("g", now) != (len(model) > 0) || locks.Held("another", now) {
					t.Fatalf("Held disagrees with the leases %v", model)
				}
			},
		})
	})
}
