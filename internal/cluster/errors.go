package cluster

import (
	"errors"
	"fmt"
	"strings"

	"github.com/apogee-mq/apogee/internal/wire"
)

var (
	// ErrNoTopic matches a ServerError that says that a topic does not exist.
	ErrNoTopic = errors.New("the topic does not exist")
	// ErrClosed is the error of a call made, or cut short, after Close.
	ErrClosed = errors.New("the client is closed")
)

// ServerError is a server's refusal. The public packages export it by alias, so
// its exported fields and methods are part of their API.
type ServerError struct {
	Server string // host:port
	Code   int    // the protocol's response code
	Remark string // the server's explanation
}

func (e *ServerError) Error() string {
	return fmt.Sprintf("%s answered with code %d: %s", e.Server, e.Code, e.Remark)
}

// Is makes errors.Is match ErrNoTopic.
func (e *ServerError) Is(target error) bool {
	return target == ErrNoTopic && wire.Code(e.Code) == wire.NoTopic
}

// Retriable reports whether the same request may succeed later, or on another
// broker.
func (e *ServerError) Retriable() bool {
	switch wire.Code(e.Code) {
	case wire.SystemError, wire.SystemBusy, wire.Unavailable, wire.NoPermission, wire.NoTopic, wire.GoAway:
		return !strings.HasPrefix(e.Remark, "access denied")
	}
	return false
}
