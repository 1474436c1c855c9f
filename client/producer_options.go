package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/apogee-mq/apogee/internal/message"
)

// ProducerOptions tunes a producer. The zero value suits all but transactions.
type ProducerOptions struct {
	// Timeout is how long a message is tried for, if its send has no deadline of its
	// own. The default is 10 s.
	Timeout time.Duration
	// BufferBytes bounds the messages that wait for an answer. A send waits for room.
	// The default is 8 MiB.
	BufferBytes int
	// Compression applies to bodies of 4 KiB and more.
	Compression Compression

	// Group names the producers that can answer for each other's transactions.
	Group string
	// Check says how a transaction ended, when a broker has not heard. It may be asked
	// about any message of the Group, by the ID in its Receipt, and more than once. A
	// panic counts as Undecided. Transactions need both Group and Check.
	Check func(ctx context.Context, id string, m Message) Decision
	// Topics are those whose brokers the producer connects to at once, not at its first
	// send. After a restart that lets them call Check.
	Topics []string
}

// Compression is a way to compress bodies. Consumers undo it by themselves.
type Compression int

// RocketMQ's Go client and its Java clients before 4.9.4 can read only Zlib.
const (
	NoCompression Compression = iota
	Zlib
	LZ4
	Zstd
)

var codecs = [...]int32{Zlib: message.CodecZlib, LZ4: message.CodecLZ4, Zstd: message.CodecZstd}

// defaultProducerGroup is there because the protocol requires a group.
const defaultProducerGroup = "APOGEE_PRODUCER"

func (o ProducerOptions) withDefaults() (ProducerOptions, error) {
	switch {
	case o.Timeout < 0 || o.BufferBytes < 0:
		return o, errors.New("the producer's Timeout or BufferBytes is negative")
	case o.Compression < NoCompression || o.Compression > Zstd:
		return o, fmt.Errorf("the compression %d is none of NoCompression, Zlib, LZ4 and Zstd", o.Compression)
	case o.Check != nil && o.Group == "":
		return o, errors.New("the producer has a Check but no Group, which is how brokers find it")
	}
	o.Timeout, o.BufferBytes, o.Group = cmp.Or(o.Timeout, 10*time.Second), cmp.Or(o.BufferBytes, 8<<20), cmp.Or(o.Group, defaultProducerGroup)
	for _, topic := range o.Topics {
		if err := message.CheckTopicName(topic); err != nil {
			return o, err
		}
	}
	return o, message.CheckGroupName(o.Group)
}
