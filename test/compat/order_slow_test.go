//go:build compat && slow

package compat

import (
	"testing"
	"time"
)

func TestQueueLockExpires(t *testing.T) {
	forEach(t, allLibraries, func(t *testing.T, l *library) {
		c := sharedCluster(t)
		const lease = 60 * time.Second
		start := time.Now()
		successor := c.open(t, l, c.orphanLock(t))
		within(t, lease+patience, "the successor has messages", func() error {
			return differs(len(successor.Received()) > 0, true)
		})
		notBefore(t, "its first message", successor.Received()[0].ReceiveTime, start.UnixMilli(), lease)
	})
}
