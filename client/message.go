package client

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apogee-mq/apogee/internal/message"
	"github.com/apogee-mq/apogee/internal/wire"
)

// Message is what a producer sends. It needs a topic and a body.
type Message struct {
	Topic string
	Body  []byte
	// Tag is what consumers filter by.
	Tag string
	// Keys are what tools look the message up by. A key has no spaces.
	Keys []string
	// Properties are the application's own headers. In a delivery they include
	// those that brokers and other clients add.
	Properties map[string]string
	// DelayLevel holds the message back. By default levels 1 to 18 stand for
	// 1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h. It is 0 in a
	// delivery.
	DelayLevel int
}

// Receipt names a stored message and its place. That of a delayed send is where
// the message waits, not where it will be delivered.
type Receipt struct {
	ID     string // made by the producer; the same in every copy that a retry stores
	Broker string // the broker group's name
	Queue  int
	Offset int64 // in the queue
}

// Delivery is a message that has been read.
type Delivery struct {
	Message
	Receipt
	StoredAt time.Time
}

// maxBodySize leaves room in a frame for the header. Brokers have a lower limit
// of their own, 4 MiB by default.
const maxBodySize = wire.MaxFrameSize - 1<<20

// fieldProperties are those that a field of Message or Receipt stands for.
var fieldProperties = []string{message.PropTags, message.PropKeys, message.PropUniqueKey, message.PropDelayLevel}

func (m *Message) check() error {
	switch {
	case len(m.Body) == 0:
		return errors.New("the message has no body; brokers refuse an empty one")
	case len(m.Body) > maxBodySize:
		return fmt.Errorf("the message body has %d bytes; the protocol's limit is %d", len(m.Body), maxBodySize)
	case m.DelayLevel < 0:
		return fmt.Errorf("the delay level %d is negative", m.DelayLevel)
	}
	for _, key := range m.Keys {
		if key == "" || strings.Contains(key, " ") {
			return fmt.Errorf("the key %q is empty or contains a space, which separates keys", key)
		}
	}
	for name := range m.Properties {
		if name == "" || slices.Contains(fieldProperties, name) {
			return fmt.Errorf("the property name %q is empty or reserved; use the Message field for it", name)
		}
	}
	return message.CheckTopicName(m.Topic)
}

func (m *Message) encodeProperties(id string) (encoded message.Properties, err error) {
	all := map[string]string{message.PropUniqueKey: id}
	maps.Copy(all, m.Properties)
	if m.Tag != "" {
		all[message.PropTags] = m.Tag
	}
	if len(m.Keys) > 0 {
		all[message.PropKeys] = strings.Join(m.Keys, " ")
	}
	if m.DelayLevel > 0 {
		all[message.PropDelayLevel] = strconv.Itoa(m.DelayLevel)
	}
	for name, value := range all {
		if strings.ContainsAny(name+value, "\x01\x02") {
			return nil, fmt.Errorf("the property %q contains byte 1 or 2, which separate properties", name)
		}
		encoded = encoded.Add(name, []byte(value))
	}
	if len(encoded) > message.MaxPropertiesSize {
		return nil, fmt.Errorf("the tag, keys and properties take %d bytes; the limit is %d", len(encoded), message.MaxPropertiesSize)
	}
	return encoded, nil
}

func deliveryOf(record *message.Record, broker string) (Delivery, error) {
	properties := map[string]string{}
	for name, value := range record.Properties.All() {
		properties[string(name)] = string(value)
	}
	d := Delivery{
		Message:  Message{Topic: string(record.Topic), Tag: properties[message.PropTags], Properties: properties},
		Receipt:  Receipt{ID: properties[message.PropUniqueKey], Broker: broker, Queue: int(record.QueueID), Offset: record.QueueOffset},
		StoredAt: time.UnixMilli(record.StoreTime),
	}
	if keys := properties[message.PropKeys]; keys != "" {
		d.Keys = strings.FieldsFunc(keys, func(r rune) bool { return r == ' ' })
	}
	if d.ID == "" { // the stock Go client gives none to the messages of a batch
		d.ID = string(message.AppendOffsetID(nil, record.StoreHost, record.Position))
	}
	for _, name := range fieldProperties {
		delete(properties, name)
	}
	var err error
	if d.Body, err = decompress(record.Body, record.SysFlag); err != nil {
		return Delivery{}, &UnreadableError{Receipt: d.Receipt, Err: err}
	}
	return d, nil
}
