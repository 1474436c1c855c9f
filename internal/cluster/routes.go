package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/apogee-mq/apogee/internal/wait"
	"github.com/apogee-mq/apogee/internal/wire"
)

// Routes keeps the routes of some topics current. While no name server answers,
// it keeps the last ones. When a broker leaves them, the calls under way to it fail:
// it may be frozen, and never answer.
type Routes struct {
	cluster *Cluster
	feeds   []*feed
	stop    context.CancelFunc
	stopped <-chan struct{}
	running sync.WaitGroup

	mu       sync.Mutex
	topics   map[string]*followed
	listings map[Listing]int // in how many routes each is
	changed  wait.Signal     // a route has changed
	answered wait.Signal     // a feed has answered or failed
}

// Listing is a broker as routes show it.
type Listing struct {
	Address string
	Master  bool
}

// followed is what is known of one topic.
type followed struct {
	route *Route // nil until every feed that is up has answered
	asked int    // how many look-ups callers have wanted
	views []view // by feed
}

type view struct {
	route  wire.Route
	digest uint64
	asked  int // the look-up that this answers; 0 if there is no answer
}

// Watch starts following routes: those of one name server at a time or, with
// merge, the union of all that can be reached.
func (c *Cluster) Watch(merge bool) *Routes {
	ctx, stop := context.WithCancel(context.Background())
	r := &Routes{cluster: c, stop: stop, stopped: ctx.Done(), topics: map[string]*followed{}, listings: map[Listing]int{}}
	if merge {
		for i := range c.nameServers {
			r.feeds = append(r.feeds, newFeed(r, i, c.nameServers[i:i+1]))
		}
	} else {
		r.feeds = []*feed{newFeed(r, 0, c.nameServers)}
	}
	for _, f := range r.feeds {
		r.running.Go(func() { f.run(ctx) })
	}
	return r
}

// Close stops following.
func (r *Routes) Close() {
	r.stop()
	r.running.Wait()
}

// Get returns a topic's route, or nil if it is not known. The route of a topic that
// does not exist has no queues. The pointer changes whenever the route does.
func (r *Routes) Get(topic string) *Route {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.topics[topic]; t != nil {
		return t.route
	}
	return nil
}

// LookUp asks for the topics' routes now, and follows them from then on.
func (r *Routes) LookUp(ctx context.Context, topics ...string) error {
	began, wanted := time.Now(), r.want(topics)
	for {
		answered, done, err := r.progress(wanted, began)
		if done {
			return err
		}
		select {
		case <-answered:
		case <-r.stopped:
			return ErrClosed
		case <-ctx.Done():
			return fmt.Errorf("no name server answered: %w", ctx.Err())
		}
	}
}

// Follow is LookUp without the wait.
func (r *Routes) Follow(topics ...string) { r.want(topics) }

func (r *Routes) want(topics []string) map[*followed]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	wanted := map[*followed]int{}
	for _, topic := range topics {
		t := r.topics[topic]
		if t == nil {
			t = &followed{views: make([]view, len(r.feeds))}
			r.topics[topic] = t
		}
		t.asked++
		wanted[t] = t.asked
	}
	for _, f := range r.feeds {
		wait.Poke(f.wanted)
	}
	return wanted
}

func (r *Routes) progress(wanted map[*followed]int, began time.Time) (answered <-chan struct{}, done bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var failures []error
	up := 0
	for i, f := range r.feeds {
		if f.failure != nil {
			if f.failedAt.After(began) {
				failures = append(failures, f.failure)
			}
			continue
		}
		up++
		for t, asked := range wanted {
			if t.views[i].asked < asked {
				return r.answered.Next(), false, nil
			}
		}
	}
	if len(failures) == len(r.feeds) {
		return nil, true, fmt.Errorf("no name server answered: %w", errors.Join(failures...))
	}
	return r.answered.Next(), up > 0, nil
}

// Refresh has every route asked for soon. Call it when a broker suggests that they
// are stale; it is cheap to call often.
func (r *Routes) Refresh() {
	for _, f := range r.feeds {
		wait.Poke(f.doubted)
	}
}

// Changed returns a channel that is closed at the next change of any route.
func (r *Routes) Changed() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.changed.Next()
}

// Listings returns the brokers in all the routes. A master is there twice: as a
// master, and as a broker.
func (r *Routes) Listings() map[Listing]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	listings := make(map[Listing]bool, len(r.listings))
	for listing := range r.listings {
		listings[listing] = true
	}
	return listings
}
