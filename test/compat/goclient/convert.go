//go:build compat

package main

import (
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee-mq/apogee/test/compat/driver"
)

var sendStatuses = map[primitive.SendStatus]string{
	primitive.SendOK:                "SEND_OK",
	primitive.SendFlushDiskTimeout:  "FLUSH_DISK_TIMEOUT",
	primitive.SendFlushSlaveTimeout: "FLUSH_SLAVE_TIMEOUT",
	primitive.SendSlaveNotAvailable: "SLAVE_NOT_AVAILABLE",
}

var pullStatuses = map[primitive.PullStatus]string{
	primitive.PullFound:         "FOUND",
	primitive.PullNoNewMsg:      "NO_NEW_MSG",
	primitive.PullNoMsgMatched:  "NO_MATCHED_MSG",
	primitive.PullOffsetIllegal: "OFFSET_ILLEGAL",
}

func stockQueue(q *driver.Queue) *primitive.MessageQueue {
	if q == nil {
		return nil
	}
	return &primitive.MessageQueue{Topic: q.Topic, BrokerName: q.Broker, QueueId: q.ID}
}

func driverQueue(q *primitive.MessageQueue) driver.Queue {
	return driver.Queue{Topic: q.Topic, Broker: q.BrokerName, ID: q.QueueId}
}

func stockMessages(request driver.Request) []*primitive.Message {
	var messages []*primitive.Message
	for _, m := range request.Messages {
		message := primitive.NewMessage(m.Topic, m.Body)
		message.Flag = m.Flag
		message.Queue = stockQueue(request.Queue)
		for key, value := range m.Properties {
			message.WithProperty(key, value)
		}
		messages = append(messages, message)
	}
	return messages
}

func driverMessage(m *primitive.Message) driver.Message {
	return driver.Message{Topic: m.Topic, Body: m.Body, Flag: m.Flag, Properties: m.GetProperties()}
}

func receipt(result *primitive.SendResult, err error) (driver.Reply, error) {
	if err != nil {
		return driver.Reply{}, err
	}
	return driver.Reply{Receipt: &driver.Receipt{
		Status:   sendStatuses[result.Status],
		UniqueID: result.MsgID,
		OffsetID: result.OffsetMsgID,
		Queue:    driverQueue(result.MessageQueue),
		Offset:   result.QueueOffset,
	}}, nil
}

func deliveries(messages []*primitive.MessageExt) []driver.Delivery {
	var out []driver.Delivery
	for _, m := range messages {
		out = append(out, driver.Delivery{
			Message:        driverMessage(&m.Message),
			UniqueID:       m.MsgId,
			OffsetID:       m.OffsetMsgId,
			Broker:         m.Queue.BrokerName,
			QueueID:        m.Queue.QueueId,
			Offset:         m.QueueOffset,
			LogOffset:      m.CommitLogOffset,
			StoreSize:      int(m.StoreSize),
			BodyCRC:        uint32(m.BodyCRC),
			BornHost:       m.BornHost,
			BornTime:       m.BornTimestamp,
			StoreHost:      m.StoreHost,
			StoreTime:      m.StoreTimestamp,
			ReconsumeTimes: int(m.ReconsumeTimes),
			ReceiveTime:    time.Now().UnixMilli(),
		})
	}
	return out
}
