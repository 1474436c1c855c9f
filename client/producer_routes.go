package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/apogee-mq/apogee/internal/cluster"
	"github.com/apogee-mq/apogee/internal/wire"
)

const (
	routeLifetime = 30 * time.Second
	// autoCreatedQueues is how many queues we ask for in a topic that a send creates.
	autoCreatedQueues = 4
)

// sendRoutes caches each topic's writable queues, and takes turns among them.
type sendRoutes struct {
	cluster *cluster.Cluster

	mu      sync.Mutex
	byTopic map[string]*sendRoute
}

type sendRoute struct {
	targets []cluster.Target // never empty
	turn    int
	expires time.Time
}

// next returns the queue for a send, on a broker that has not failed it if there
// is one. While no name server answers, the cached route stays in use.
func (r *sendRoutes) next(ctx context.Context, topic string, failed []string) (cluster.Target, error) {
	cached, fresh := r.pick(topic, failed)
	if fresh {
		return cached, nil
	}
	targets, err := r.lookUp(ctx, topic)
	switch {
	case err != nil && cached.Address != "" && !errors.Is(err, ErrNoTopic):
		return cached, nil
	case err == nil && len(targets) == 0:
		err = errors.New("no master takes writes for the topic")
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		delete(r.byTopic, topic)
		return cluster.Target{}, err
	}
	route := &sendRoute{targets: targets, turn: rand.N(len(targets)), expires: time.Now().Add(routeLifetime)}
	r.byTopic[topic] = route
	return route.advance(failed), nil
}

// pick takes a turn in the cached route; fresh is false if it is time to ask again.
func (r *sendRoutes) pick(topic string, failed []string) (_ cluster.Target, fresh bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	route := r.byTopic[topic]
	if route == nil {
		return cluster.Target{}, false
	}
	target := route.advance(failed)
	if now := time.Now(); now.After(route.expires) {
		route.expires = now.Add(routeLifetime) // only this send waits for the name servers
		return target, false
	}
	return target, !slices.Contains(failed, target.Broker)
}

func (r *sendRoute) advance(failed []string) cluster.Target {
	for range r.targets {
		if r.turn = (r.turn + 1) % len(r.targets); !slices.Contains(failed, r.targets[r.turn].Broker) {
			break
		}
	}
	return r.targets[r.turn]
}

// lookUp borrows the template's route for a topic that has none: a broker that
// offers the template creates the topic when a send arrives.
func (r *sendRoutes) lookUp(ctx context.Context, topic string) ([]cluster.Target, error) {
	route, err := r.cluster.Route(ctx, topic)
	if !errors.Is(err, ErrNoTopic) {
		return route.Writable(math.MaxInt32), err
	}
	if route, err = r.cluster.Route(ctx, wire.TemplateTopic); errors.Is(err, ErrNoTopic) {
		err = fmt.Errorf("%w, and no broker with autoCreateTopicEnable is registered; start one or create the topic", ErrNoTopic)
	}
	return route.Writable(autoCreatedQueues), err
}
