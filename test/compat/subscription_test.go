//go:build compat

package compat

import (
	"errors"
	"testing"
	"time"

	"github.com/apogee-mq/apogee/test/compat/driver"
)

func skipWithOneSubscription(t *testing.T) {
	t.Helper()
	if stockKeepsOneSubscription.applies(t) {
		t.Skip("which member loses depends on whose heartbeat came last")
	}
}

// onlyQueue waits until a consumer reads just one queue, and returns it.
func (c client) onlyQueue(t *testing.T) driver.Queue {
	t.Helper()
	var queues []driver.Queue
	eventually(t, "number of queues of "+c.Name, func() (err error) {
		queues, err = c.Assigned()
		return errors.Join(err, differs(len(queues), 1))
	})
	return queues[0]
}

// Clients divide a topic's queues among all members, subscribed or not. So each
// member reads half of its topic, whatever the broker does.
func TestMembersKeepTheirOwnTopics(t *testing.T) {
	forEach(t, allLibraries, func(t *testing.T, l *library) {
		skipWithOneSubscription(t)
		c, group := sharedCluster(t), uniqueName(t)
		producer := c.producer(t, l)
		var members []client
		for range 2 {
			topic := c.newTopic(t, 2)[0].Topic
			members = append(members, c.open(t, l, driver.Options{Role: driver.Push, Topic: topic, Group: group, DefaultTimers: true}))
		}
		queues := []driver.Queue{members[0].onlyQueue(t), members[1].onlyQueue(t)}
		for round := range 3 {
			for i, member := range members {
				producer.fill(t, "m", 1, queues[i])
				// Before the next heartbeat could bring an erased topic back.
				within(t, 15*time.Second, "messages of "+member.Name, func() error {
					return differs(len(member.Received()), round+1)
				})
			}
		}
	})
}

func TestMembersKeepTheirOwnTags(t *testing.T) {
	forEach(t, allLibraries, func(t *testing.T, l *library) {
		skipWithOneSubscription(t)
		c, group := sharedCluster(t), uniqueName(t)
		topic, producer := c.newTopic(t, 2)[0].Topic, c.producer(t, l)
		older := c.open(t, l, driver.Options{Role: driver.Push, Topic: topic, Group: group, Tags: "red"})
		newer := c.open(t, l, driver.Options{Role: driver.Push, Topic: topic, Group: group, Tags: "green"})
		for _, queue := range []driver.Queue{older.onlyQueue(t), newer.onlyQueue(t)} {
			producer.sendTagged(t, queue, "red", "green", "red", "green")
		}
		newer.expect(t, "green", "green")
		older.expect(t, "red", "red")
	})
}
