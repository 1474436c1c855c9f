//go:build compat

package compat

import (
	"strings"
	"testing"

	"github.com/apogee-mq/apogee/test/compat/driver"
)

func TestOversizeMessageIsRefused(t *testing.T) {
	forEach(t, allLibraries, func(t *testing.T, l *library) {
		c := sharedCluster(t)
		queue, producer := c.newQueue(t), c.producer(t, l)
		expectRefusal := func(what string, code int, messages ...driver.Message) {
			_, err := producer.Send(driver.Sync, &queue, messages...)
			refused(t, "oversize "+what, err, code)
			contains(t, "the error for oversize "+what, err.Error(), "DESC: ") // so not the client's own check
		}
		expectRefusal("body", codeIllegalMessage, driver.Message{Topic: queue.Topic, Body: noise(maxBodySize + 1)})
		expectRefusal("properties", codeIllegalMessage, text(queue.Topic, "body", "long", strings.Repeat("x", 1<<15)))

		half, batchCode := driver.Message{Topic: queue.Topic, Body: noise(maxBodySize/2 + 1)}, codeIllegalMessage
		if stockFailsOnOversizeBatch.applies(t) {
			batchCode = codeSystemError
		}
		expectRefusal("batch", batchCode, half, half)
		equal(t, "offset of the next message", producer.send(t, nil, text(queue.Topic, "fits")).Offset, 0)
	})
}

// Java checks these itself, so only the Go client lets the broker see them.
func TestIllegalSendIsRefused(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	queue, producer := c.newQueue(t), c.producer(t, golang)
	beyondLastQueue := queue
	beyondLastQueue.ID++
	for _, illegal := range []struct {
		name    string
		queue   *driver.Queue
		message driver.Message
		code    int
	}{
		{"space in topic", nil, text("two words", "body"), codeBadParameter},
		{"path as topic", nil, text("../topic", "body"), codeBadParameter},
		{"Chinese topic", nil, text("订单", "body"), codeBadParameter},
		{"long topic", nil, text(strings.Repeat("t", 128), "body"), codeBadParameter},
		{"system topic", nil, text("SCHEDULE_TOPIC_XXXX", "body"), codeNoPermission},
		{"no such queue", &beyondLastQueue, text(queue.Topic, "body"), codeBadParameter},
	} {
		t.Run(illegal.name, func(t *testing.T) {
			_, err := producer.Send(driver.Sync, illegal.queue, illegal.message)
			refused(t, "send", err, illegal.code)
		})
	}
	equal(t, "offset of the next message", producer.send(t, nil, text(queue.Topic, "legal")).Offset, 0)
}

func TestIllegalTopicIsNotCreated(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	admin := c.open(t, java4, driver.Options{Role: driver.Admin}) // 5.5.0 checks names itself
	for _, topic := range []string{"two words", strings.Repeat("t", 128), "SCHEDULE_TOPIC_XXXX"} {
		refused(t, "creating "+topic, admin.CreateTopic(c.onlyBroker(t).Addr, topic, 1), codeBadParameter)
	}
}
