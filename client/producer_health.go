package client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/apogee-mq/apogee/internal/cluster"
)

const (
	// A broker that takes longer than slowAnswer is avoided for slowPenalty times as
	// long as it took, and one that fails quickly for failurePenalty.
	slowAnswer     = 500 * time.Millisecond
	slowPenalty    = 10
	failurePenalty = 500 * time.Millisecond
	// loadSlack is how many more requests than another a broker may have unanswered
	// and still get its turn. It catches a hung one before any request has timed out.
	loadSlack = 4
)

// health steers sends away from brokers that are slow, hung or failing.
type health struct {
	mu      sync.Mutex
	brokers map[string]*standing // by address
}

type standing struct {
	unanswered int
	avoidUntil time.Time
}

func (h *health) of(address string) *standing {
	s := h.brokers[address]
	if s == nil {
		if s = new(standing); h.brokers == nil {
			h.brokers = map[string]*standing{}
		}
		h.brokers[address] = s
	}
	return s
}

func (h *health) begin(address string) time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.of(address).unanswered++
	return time.Now()
}

func (h *health) end(address string, began time.Time, err error) {
	now := time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	s, took := h.of(address), now.Sub(began)
	s.unanswered--
	switch {
	case took > slowAnswer && (err == nil || errors.Is(err, context.DeadlineExceeded)):
		s.avoidUntil = now.Add(slowPenalty * min(took, attemptTimeout))
	case err != nil && !isFinal(err):
		s.avoidUntil = now.Add(failurePenalty)
	}
}

// keepOnly lets a broker that has left the routes start afresh if it returns.
func (h *health) keepOnly(listed map[cluster.Listing]bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.brokers, func(address string, s *standing) bool {
		gone := !listed[cluster.Listing{Address: address, Master: true}]
		if gone {
			s.avoidUntil = time.Time{}
		}
		return gone && s.unanswered == 0
	})
}

// best returns those of the addresses that a send should choose from.
func (h *health) best(addresses, tried []string) []string {
	if len(addresses) == 1 && tried == nil {
		return addresses
	}
	now := time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	avoided := func(address string) bool { return now.Before(h.of(address).avoidUntil) }
	best := slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return slices.Contains(tried, address) })
	if slices.ContainsFunc(best, func(address string) bool { return !avoided(address) }) {
		best = slices.DeleteFunc(best, avoided)
	}
	if len(best) < 2 {
		return best
	}
	least := h.of(best[0]).unanswered
	for _, address := range best {
		least = min(least, h.of(address).unanswered)
	}
	return slices.DeleteFunc(best, func(address string) bool { return h.of(address).unanswered > least+loadSlack })
}
