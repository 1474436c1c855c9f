//go:build compat

package compat

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/apogee-mq/apogee/test/compat/driver"
)

// traceSteps returns the kinds of the trace records that name a message. Bytes 2
// and 1 end records and fields.
func traceSteps(traces []driver.Delivery, uniqueID string) []string {
	var steps []string
	for _, trace := range traces {
		for record := range strings.SplitSeq(string(trace.Body), "\x02") {
			if fields := strings.Split(record, "\x01"); slices.Contains(fields, uniqueID) {
				steps = append(steps, fields[0])
			}
		}
	}
	return slices.Compact(sorted(steps))
}

func TestMessageTrace(t *testing.T) {
	forEach(t, allLibraries, func(t *testing.T, l *library) {
		c := featureCluster(t)
		topic := c.newQueue(t).Topic
		consumer := c.open(t, l, driver.Options{Role: driver.Push, Topic: topic, Trace: true})
		id := c.open(t, l, driver.Options{Role: driver.Producer, Trace: true}).send(t, nil, text(topic, "traced")).UniqueID
		consumer.expect(t, "traced")
		eventually(t, "steps in the trace", func() error {
			traces, err := c.admin.FindByKey("RMQ_SYS_TRACE_TOPIC", id, 32, 0, math.MaxInt64)
			return errors.Join(err, differs(traceSteps(traces, id), []string{"Pub", "SubAfter", "SubBefore"}))
		})
	})
}
