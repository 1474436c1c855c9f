package client

import (
	"fmt"

	"github.com/apogee-mq/apogee/internal/cluster"
	"github.com/apogee-mq/apogee/internal/wire"
)

var (
	// ErrNoTopic matches, with errors.Is, the error for a topic that does not exist.
	ErrNoTopic = cluster.ErrNoTopic
	// ErrClosed matches the error of a call on a closed Producer or Reader.
	ErrClosed = cluster.ErrClosed
)

// ServerError is a name server's or broker's refusal. It has these members:
//
//	Server string    // host:port
//	Code   int       // the protocol's response code
//	Remark string    // the server's explanation
//	Retriable() bool // whether the same request may succeed later
type ServerError = cluster.ServerError

// UnconfirmedError reports a message that the broker stored, but could not make
// as safe as its settings demand. Consumers will probably get the message, so
// sending it again may give them a duplicate.
type UnconfirmedError struct {
	Receipt Receipt
	Code    int // the protocol's response code
}

var unconfirmedCauses = map[wire.Code]string{
	wire.FlushDiskTimeout:  "its disk did not confirm it in time",
	wire.SlaveUnavailable:  "no slave was there to copy it",
	wire.FlushSlaveTimeout: "no slave confirmed it in time",
}

func (e *UnconfirmedError) Error() string {
	return fmt.Sprintf("%s stored message %s, but %s", e.Receipt.Broker, e.Receipt.ID, unconfirmedCauses[wire.Code(e.Code)])
}

// UnreadableError reports a message whose body cannot be decompressed. The
// Reader has passed over it, and the next Read goes on from there.
type UnreadableError struct {
	Receipt Receipt
	Err     error
}

func (e *UnreadableError) Error() string {
	return fmt.Sprintf("cannot decompress the message at offset %d of queue %d on %s: %v", e.Receipt.Offset, e.Receipt.Queue, e.Receipt.Broker, e.Err)
}

func (e *UnreadableError) Unwrap() error { return e.Err }
