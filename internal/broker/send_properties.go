package broker

import (
	"bytes"
	"strconv"

	"github.com/apogee-mq/apogee/internal/message"
	"github.com/apogee-mq/apogee/internal/wire"
)

// wishes is what a message's properties ask of the broker.
type wishes struct {
	uniqueKey  []byte
	delayLevel int
	hasCluster bool // it has been through a broker before
}

// readProperties finds a message's wishes, and refuses those that we cannot honour.
func readProperties(r *message.Record) (w wishes, err error) {
	var delay []byte
	timer, transaction := false, false
	for key, value := range r.Properties.All() {
		if len(value) == 0 { // stock reads it as absent
			continue
		}
		switch string(key) {
		case message.PropUniqueKey:
			w.uniqueKey = value
		case message.PropDelayLevel:
			delay = value
		case message.PropCluster:
			w.hasCluster = true
		case message.PropTransaction:
			transaction = bytes.EqualFold(value, []byte("true"))
		case message.PropTimerDelaySec, message.PropTimerDelayMs, message.PropTimerDeliverMs:
			timer = true
		}
	}
	if delay != nil {
		if w.delayLevel, err = strconv.Atoi(string(delay)); err != nil {
			return w, wire.Errorf(wire.MessageIllegal, "the delay level %.20q is not a whole number", string(delay))
		}
	}
	switch isRetry := r.ReconsumeTimes > 0 && w.delayLevel > 0; {
	case transaction && !isRetry:
		return w, wire.Errorf(wire.NotSupported, "transactional messages are not supported by this version of Apogee")
	case timer && w.delayLevel <= 0:
		return w, wire.Errorf(wire.NotSupported, "timer messages are not supported by this version of Apogee; use a delay level")
	}
	r.SysFlag &^= message.FlagTransaction
	return w, checkPropertiesSize(r.Properties)
}

func checkPropertiesSize(p message.Properties) error {
	if len(p) > message.MaxPropertiesSize {
		return wire.Errorf(wire.MessageIllegal, "the properties have %d bytes, with the broker's own; the limit is %d", len(p), message.MaxPropertiesSize)
	}
	return nil
}

// stamp appends a message's properties and this cluster's name to dst.
func (h *sender) stamp(dst, p message.Properties, w wishes) message.Properties {
	if w.hasCluster {
		p = p.Without(message.PropCluster)
	}
	return append(dst, p...).Add(message.PropCluster, []byte(h.identity.Cluster))
}

// delay makes a message wait for a level's time; a level past the last is the last.
func (h *sender) delay(m *outgoing, level int) {
	if level <= 0 {
		return
	}
	level = min(level, len(h.rules.DelayLevels))
	m.delay = h.rules.DelayLevels[level-1]
	m.Properties = m.Properties.Without(delayProperties...).
		Add(message.PropDelayLevel, []byte(strconv.Itoa(level))).
		Add(message.PropRealTopic, m.Topic).
		Add(message.PropRealQueue, []byte(strconv.Itoa(int(m.QueueID))))
}

var delayProperties = []string{message.PropDelayLevel, message.PropRealTopic, message.PropRealQueue}
