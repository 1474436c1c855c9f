package timer

import "github.com/apogee-mq/apogee/internal/store"

// List returns the first pending timers that sort after a given one, at most limit of them.
func (s *Schedule) List(from *store.Store, after store.Timer, limit int) ([]store.Timer, error) {
	s.mu.Lock()
	if after.Compare(s.progress.Floor) < 0 { // spares a sweep over all that were released
		after = s.progress.Floor
	}
	s.mu.Unlock()
	return from.Timers(after, limit, s.Pending)
}
