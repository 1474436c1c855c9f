package broker

import (
	"fmt"
	"maps"
	"slices"

	"github.com/apogee-mq/apogee/internal/broker/group"
	"github.com/apogee-mq/apogee/internal/broker/offset"
	"github.com/apogee-mq/apogee/internal/broker/pull"
	"github.com/apogee-mq/apogee/internal/broker/timer"
	"github.com/apogee-mq/apogee/internal/broker/topic"
	"github.com/apogee-mq/apogee/internal/message"
	"github.com/apogee-mq/apogee/internal/store"
	"github.com/apogee-mq/apogee/internal/wire"
)

// data is the store, and the tables that follow from its log.
type data struct {
	store    *store.Store
	topics   *topic.Table
	groups   *group.Table
	offsets  *offset.Table
	schedule *timer.Schedule
}

func openData(config store.Config, members *group.Members, lot *pull.Lot) (d *data, err error) {
	now := config.Now().UnixMilli()
	d = &data{topics: topic.NewTable(now), groups: group.NewTable(now), offsets: offset.NewTable(), schedule: timer.NewSchedule()}
	d.store, err = store.Open(config, store.Features{
		States:  map[string]store.State{"topics": d.topics, "groups": d.groups, "offsets": d.offsets, "timers": d.schedule},
		Unread:  func(ends map[store.Queue]int64) []string { return d.unread(ends, members.Subscribers()) },
		Pending: d.schedule.Pending,
		Grown:   lot.Wake,
	})
	return d, err
}

// takeCharge starts this broker's epoch, and makes the built-in topics match its config.
func (d *data) takeCharge(identity Identity, rules Messaging) error {
	_, err := d.store.Update(func(tx *store.Tx) error {
		if err := tx.StartEpoch(); err != nil {
			return err
		}
		for _, orphan := range d.store.Orphans() {
			if err := topic.Adopt(tx, orphan); err != nil {
				return err
			}
		}
		for _, name := range []string{identity.Cluster, identity.Name} { // tools find brokers by these
			if message.CheckTopicName(name) != nil {
				continue
			}
			if _, err := d.topics.Ensure(tx, topic.Plain(name, 1)); err != nil {
				return err
			}
		}
		if !rules.AutoCreateTopics {
			return d.topics.Delete(tx, wire.TemplateTopic)
		}
		_, err := d.topics.Put(tx, topic.Template(int32(rules.DefaultTopicQueues)))
		return err
	})
	if err != nil {
		return err
	}
	return d.store.Sync()
}

func (d *data) logOffsets() error {
	defer d.store.Flush()
	_, err := d.store.Update(d.offsets.Log)
	return err
}

// unread names whoever has yet to read some queue up to its end in ends. A topic
// that no group reads counts too: its consumer may just not be running yet.
func (d *data) unread(ends map[store.Queue]int64, subscribers map[string][]string) []string {
	readers, names := d.offsets.Readers(), map[string]bool{}
	for q, end := range ends {
		t := d.topics.ByID(q.Topic)
		if t == nil {
			continue
		}
		// A deleted group may leave its offsets behind, but it will read no more.
		groups := slices.DeleteFunc(slices.Concat(readers[q.Topic], subscribers[t.Name]),
			func(name string) bool { return d.groups.Find([]byte(name)) == nil })
		if len(groups) == 0 {
			names[fmt.Sprintf("topic %s, which no group reads", t.Name)] = true
		}
		for _, name := range groups {
			if read, _ := d.offsets.Get(name, q); read < end {
				names["group "+name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// topic returns the topic that a request names.
func (d *data) topic(name []byte) (*topic.Topic, error) {
	if t := d.topics.Find(name); t != nil {
		return t, nil
	}
	return nil, wire.Errorf(wire.NoTopic, "the topic %.130q does not exist on this broker; create it with mqadmin updateTopic", string(name))
}

// queue returns the queue that a request names. One of an unknown topic is empty.
func (d *data) queue(name []byte, id int32) store.Queue {
	if t := d.topics.Find(name); t != nil {
		return t.Queue(id)
	}
	return store.Queue{}
}
