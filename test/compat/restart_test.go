//go:build compat

package compat

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/apogee-mq/apogee/test/compat/driver"
	"github.com/apogee-mq/apogee/test/testbed"
)

// A load keeps sending distinct messages, and records those acknowledged.
type load struct {
	stop func()

	mu    sync.Mutex
	acked map[string]driver.Receipt // by body
	count map[*library]int
}

// startLoad sends to a topic with every library, several requests at a time.
func startLoad(t *testing.T, c *cluster, topic string) *load {
	const sendersPerLibrary = 4
	ctx, cancel := context.WithCancel(t.Context())
	var senders sync.WaitGroup
	ld := &load{
		stop:  func() { cancel(); senders.Wait() },
		acked: map[string]driver.Receipt{},
		count: map[*library]int{},
	}
	var producers []client
	for _, l := range allLibraries {
		// A client's own retry could store a message twice.
		producers = append(producers, c.open(t, l, driver.Options{Role: driver.Producer, NoSendRetries: true}))
	}
	t.Cleanup(ld.stop)
	for i, l := range allLibraries {
		for sender := range sendersPerLibrary {
			senders.Go(func() { ld.keepSending(ctx, l, producers[i], topic, sender) })
		}
	}
	return ld
}

func (ld *load) keepSending(ctx context.Context, l *library, producer client, topic string, sender int) {
	for n := 0; ctx.Err() == nil; n++ {
		body := fmt.Sprintf("%s/%d/%d", l.name, sender, n)
		receipt, err := producer.Send(driver.Sync, nil, text(topic, body))
		if err != nil || receipt.Status != "SEND_OK" {
			time.Sleep(100 * time.Millisecond) // leaves the cores to the starting broker
			continue
		}
		ld.mu.Lock()
		ld.acked[body] = receipt
		ld.count[l]++
		ld.mu.Unlock()
	}
}

// awaitProgress waits until each library has had that many more acknowledgements.
func (ld *load) awaitProgress(t *testing.T, more int) {
	t.Helper()
	counts := func() map[*library]int {
		ld.mu.Lock()
		defer ld.mu.Unlock()
		return maps.Clone(ld.count)
	}
	before := counts()
	for _, l := range allLibraries {
		eventually(t, "acknowledged sends of "+l.name, func() error {
			return differs(min(counts()[l]-before[l], more), more)
		})
	}
}

// checkStored requires that no message is stored twice, and that each one
// acknowledged is where its receipt says.
func (ld *load) checkStored(t *testing.T, c *cluster, queues []driver.Queue) {
	t.Helper()
	stored := map[string]driver.Receipt{}
	producer := c.producer(t, java5)
	for _, queue := range queues {
		end := producer.send(t, &queue, text(queue.Topic, fmt.Sprint("end of ", queue.ID))).Offset
		for offset, m := range c.read(t, java5, queue, int(end)+1) {
			equal(t, "queue offset", m.Offset, int64(offset))
			if earlier, twice := stored[string(m.Body)]; twice {
				t.Fatalf("%s is at %+v, and again at offset %d of %v", m.Body, earlier, m.Offset, queue)
			}
			stored[string(m.Body)] = driver.Receipt{
				Status: "SEND_OK", UniqueID: m.UniqueID, OffsetID: m.OffsetID, Queue: queue, Offset: m.Offset,
			}
		}
	}
	for body, receipt := range ld.acked {
		equal(t, "place of acknowledged message "+body, stored[body], receipt)
	}
}

func TestKillUnderLoad(t *testing.T) {
	t.Parallel()
	for _, flush := range []string{"ASYNC_FLUSH", "SYNC_FLUSH"} {
		t.Run(flush, func(t *testing.T) {
			t.Parallel()
			c := ownCluster(t, testbed.Config{"flushDiskType": flush})
			broker, queues, group := c.brokers[0], c.newTopic(t, 4), uniqueName(t)
			c.producer(t, java5).fill(t, "early", 3, queues[0])
			consumer := c.open(t, java5, driver.Options{Role: driver.Pull, Group: group})
			consumer.readQueue(t, queues[0], 3)
			ld := startLoad(t, c, queues[0].Topic)
			ld.awaitProgress(t, 200)

			check(t, consumer.Commit(queues[0], 2))
			check(t, consumer.close()) // or it would commit again after the restart
			if stockSavesOffsetsOnATimer.applies(t) {
				entry := regexp.MustCompile(`@` + group + `":\s*\{\s*"?0"?:\s*2\s*\}`)
				eventually(t, "stock's file of offsets", func() error {
					saved, err := os.ReadFile(filepath.Join(broker.StoreDir(), "config", "consumerOffset.json"))
					return errors.Join(err, differs(entry.Match(saved), true))
				})
			}
			broker.Kill()
			check(t, broker.Restart(t.Context()))
			ld.awaitProgress(t, 200)
			ld.stop()

			ld.checkStored(t, c, queues)
			equal(t, "committed offset", must(c.admin.Committed(group, queues[0]))(t), 2)
		})
	}
}

func stopCleanly(t *testing.T, server *testbed.Process) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	want := 0
	if stockExitsWith143.applies(t) {
		want = 143
	}
	equal(t, "exit code of "+server.String(), must(server.Stop(ctx))(t), want)
}

func TestCleanRestartKeepsState(t *testing.T) {
	t.Parallel()
	c := ownCluster(t, testbed.Config{"messageDelayLevel": "5s"})
	queues, producer := c.newTopic(t, 2), c.producer(t, java5)
	options := driver.Options{Role: driver.LitePull, Topic: queues[0].Topic, Group: uniqueName(t)}
	consumer := c.open(t, java5, options)
	consumer.expect(t, producer.fill(t, "read", 2, queues...)...)
	for _, queue := range queues {
		c.awaitCommitted(t, options.Group, queue, 2)
	}
	check(t, consumer.close())
	unread := producer.fill(t, "unread", 2, queues...)
	producer.send(t, nil, text(options.Topic, "delayed", "DELAY", "1"))
	// Its held pull must not keep the broker from stopping.
	bystander := c.open(t, golang, driver.Options{Role: driver.Push, Topic: options.Topic})
	bystander.await(t, 8)

	stopCleanly(t, c.brokers[0])
	c.awaitNoRoute(t, options.Topic)
	stopCleanly(t, c.nameServers[0])
	check(t, c.nameServers[0].Restart(t.Context()))
	check(t, c.brokers[0].Restart(t.Context()))

	equal(t, "route", c.awaitRoute(t, options.Topic, 2), queues)
	c.open(t, java5, options).expect(t, append(unread, "delayed")...)
}
