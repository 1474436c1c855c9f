package group

import (
	"github.com/apogee-mq/apogee/internal/selector"
	"github.com/apogee-mq/apogee/internal/wire"
)

// maxExpressionSize bounds the work that one subscription can ask for.
const maxExpressionSize = 64 << 10

// Subscription is a subscription, parsed.
type Subscription struct {
	wire.Subscription
	Tags *selector.Tags
	// Err says why no pull can be served by it.
	Err error
}

// Parse parses a subscription.
func Parse(s wire.Subscription) Subscription {
	parsed := Subscription{Subscription: s}
	switch {
	case s.Type != "" && s.Type != "TAG":
		parsed.Err = wire.Errorf(wire.SystemError, "%.20q filters are not supported; subscribe to %s by tags", s.Type, s.Topic)
	case len(s.Expression) > maxExpressionSize:
		parsed.Err = wire.Errorf(wire.BadExpression, "the filter on %s has %d bytes; the limit is %d", s.Topic, len(s.Expression), maxExpressionSize)
	default:
		parsed.Tags = selector.ParseTags(s.Expression)
	}
	return parsed
}
