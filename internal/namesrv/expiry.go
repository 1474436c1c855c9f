package namesrv

import "time"

const (
	// maxScanInterval keeps the scan's share of brokerTimeout's promise small.
	maxScanInterval = 250 * time.Millisecond
	// maxScanGap is the most silence that one scan counts. In a longer gap it was
	// the name server that stood still, and heartbeats may be waiting unread.
	maxScanGap = time.Second
)

// expire removes the brokers that have been silent for longer than their timeout.
func (t *table) expire(now time.Time) []contact {
	t.excusePause(now)
	return t.remove(func(b *broker) bool { return now.Sub(b.heard) > b.timeout })
}

func (t *table) excusePause(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if pause := now.Sub(t.scanned) - maxScanGap; pause > 0 {
		for _, b := range t.brokers {
			b.heard = b.heard.Add(min(pause, now.Sub(b.heard)))
		}
	}
	t.scanned = now
}
