package namesrv

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/apogee-mq/apogee/internal/wire"
)

type namedPeer string

func (namedPeer) Close() {}

func contactOf(name string, id int64, address string, from namedPeer) contact {
	return contact{identity: identity{"c", name, id, address}, timeout: time.Minute, peer: from}
}

func sized(size int32, names ...string) map[string]queues {
	topics := map[string]queues{}
	for _, name := range names {
		topics[name] = queues{read: size}
	}
	return topics
}

func TestTableAgreesWithAPlainModel(t *testing.T) {
	names := []string{"x", "y", "z"}
	type modelBroker struct {
		contact
		heard  time.Time
		topics map[string]queues
	}
	contacts := rapid.Custom(func(t *rapid.T) contact {
		return contactOf(rapid.SampledFrom([]string{"a", "b"}).Draw(t, "name"), rapid.Int64Range(0, 2).Draw(t, "id"),
			rapid.SampledFrom([]string{"h:1", "h:2", "h:3"}).Draw(t, "address"), rapid.SampledFrom([]namedPeer{"p", "q"}).Draw(t, "peer"))
	})
	rapid.Check(t, func(t *rapid.T) {
		var (
			tab   table
			now   time.Time
			model = map[identity]*modelBroker{}
		)
		drop := func(gone func(*modelBroker) bool) {
			maps.DeleteFunc(model, func(_ identity, b *modelBroker) bool { return gone(b) })
		}
		t.Repeat(map[string]func(*rapid.T){
			"register": func(t *rapid.T) {
				c, how := contacts.Draw(t, "broker"), rapid.SampledFrom([]scope{merged, whole, changes}).Draw(t, "scope")
				topics := sized(rapid.Int32Range(1, 9).Draw(t, "size"), rapid.SliceOf(rapid.SampledFrom(names)).Draw(t, "topics")...)
				_, err := tab.register(registration{contact: c, scope: how, topics: maps.Clone(topics)}, now)
				known := model[c.identity]
				if refused := known == nil && (how == changes || how == merged && len(topics) == 1); refused != (err != nil) {
					t.Fatalf("error %v; want refused = %v", err, refused)
				} else if refused {
					return
				}
				if known != nil && how != whole {
					maps.Copy(known.topics, topics)
					topics = known.topics
				}
				drop(func(b *modelBroker) bool { return b.address == c.address || b.name == c.name && b.id == c.id })
				model[c.identity] = &modelBroker{c, now, topics}
			},
			"heartbeat": func(t *rapid.T) {
				c := contacts.Draw(t, "broker")
				tab.heartbeat(c.cluster, c.address, c.peer, now)
				for _, b := range model {
					if b.address == c.address {
						b.heard = now
					}
				}
			},
			"unregister": func(t *rapid.T) {
				c := contacts.Draw(t, "broker")
				tab.unregister(c.identity)
				delete(model, c.identity)
			},
			"disconnect": func(t *rapid.T) {
				c := contacts.Draw(t, "broker")
				tab.disconnect(c.peer)
				drop(func(b *modelBroker) bool { return b.peer == c.peer })
			},
			"wait": func(*rapid.T) {
				now = now.Add(25 * time.Second)
				tab.expire(now)
				drop(func(b *modelBroker) bool { return now.Sub(b.heard) > time.Minute })
			},
			"delete": func(t *rapid.T) {
				name := rapid.SampledFrom(names).Draw(t, "topic")
				tab.deleteTopic(name, "")
				for _, b := range model {
					delete(b.topics, name)
				}
			},
			"": func(t *rapid.T) {
				routed := []string{}
				for _, topic := range names {
					var want wire.Route
					for _, name := range []string{"a", "b"} {
						group := wire.BrokerGroup{Cluster: "c", Name: name, Addresses: map[int64]string{}}
						var lead modelBroker
						for _, b := range model {
							if b.name == name {
								group.Addresses[b.id] = b.address
								if lead.topics == nil || b.id < lead.id {
									lead = *b
								}
							}
						}
						if q, ok := lead.topics[topic]; ok {
							want.Brokers = append(want.Brokers, group)
							want.Queues = append(want.Queues, wire.QueueData{BrokerName: name, ReadQueues: q.read})
						}
					}
					got, found := tab.route(topic)
					if !reflect.DeepEqual(got, want) {
						t.Fatalf("the route of %s is %v; want %v", topic, got, want)
					}
					if found {
						routed = append(routed, topic)
					}
				}
				if got := tab.topicNames(); !slices.Equal(got, routed) {
					t.Fatalf("the topics are %v; want %v", got, routed)
				}
			},
		})
	})
}

func TestAnUnchangedTableIsSkippedUnlessItWasEdited(t *testing.T) {
	var tab table
	c := contactOf("a", 0, "h:1", "p")
	if _, err := tab.register(registration{contact: c, topics: sized(1, "x", "y")}, time.Time{}); err != nil {
		t.Fatal(err)
	}
	changed := c
	changed.digest++
	if !tab.renew(c, time.Time{}) || tab.renew(changed, time.Time{}) {
		t.Error("only the same body may be skipped")
	}
	tab.deleteTopic("x", "another cluster")
	if !tab.renew(c, time.Time{}) {
		t.Error("a deletion in another cluster counted")
	}
	tab.deleteTopic("x", "c")
	if tab.renew(c, time.Time{}) {
		t.Error("the table was skipped, though it would restore a topic")
	}
}

func TestAnOlderStateCannotTakeAnID(t *testing.T) {
	var tab table
	for _, step := range []struct {
		address string
		state   int64
		holder  string
	}{{"h:1", 2, "h:1"}, {"h:2", 1, "h:1"}, {"h:2", 2, "h:2"}} {
		r := registration{contact: contactOf("a", 0, step.address, "p"), version: wire.DataVersion{StateVersion: step.state}}
		_, err := tab.register(r, time.Time{})
		if master, _ := tab.master("a"); master.address != step.holder || (err == nil) != (step.address == step.holder) {
			t.Errorf("%+v: the master is %s, with error %v", step, master.address, err)
		}
	}
}

func TestWarmup(t *testing.T) {
	for _, c := range []struct {
		justStarted []bool
		age         time.Duration
		holds       bool
	}{
		{nil, time.Second, true},
		{nil, 2 * time.Second, false},
		{[]bool{true}, coldStartHold - 1, true},
		{[]bool{true, true}, coldStartHold, false},
		{[]bool{false}, time.Second, true},
		{[]bool{true, false, true}, time.Second, true},
		{[]bool{false}, 2 * time.Second, false},
	} {
		w := warmup{period: 2 * time.Second}
		for _, justStarted := range c.justStarted {
			w.registered(justStarted)
		}
		if w.holds(w.start.Add(c.age)) != c.holds {
			t.Errorf("%+v: got the opposite", c)
		}
	}
}

func BenchmarkRouteAmong200Brokers(b *testing.B) {
	var tab table
	for i := range 200 {
		r := registration{contact: contactOf(fmt.Sprint(i), 0, fmt.Sprint("h:", i), "p"), topics: map[string]queues{}}
		for j := range 1000 {
			r.topics[fmt.Sprint(i/4, "-", j)] = queues{read: 8}
		}
		if _, err := tab.register(r, time.Time{}); err != nil {
			b.Fatal(err)
		}
	}
	for b.Loop() {
		tab.route("7-7")
	}
}
