package offset

import "github.com/apogee-mq/apogee/internal/store"

// NotePulled notes the offset after the messages that a group was last handed. It is
// only for operators to see, so it stays out of the log.
func (t *Table) NotePulled(group string, q store.Queue, next int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pulled.set(group, q, next)
}

// Pulled returns what NotePulled noted since the group's last reset, or 0.
func (t *Table) Pulled(group string, q store.Queue) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pulled[group][q]
}
