package broker

import (
	"sync/atomic"

	"github.com/apogee-mq/apogee/internal/store"
)

// Settings is a broker's config as operators see it: keys, with their values as text.
type Settings interface {
	// Effective returns every key's value, with no secret among them.
	Effective() map[string]string
	// Change checks, saves and applies all of the changes, or none.
	Change(changes map[string]string) error
}

// liveConfig is a broker's config with the changes made since its start.
type liveConfig struct{ atomic.Pointer[Config] }

// follow starts from config, and has its store follow later changes.
func (l *liveConfig) follow(config *Config) {
	config.Store.CurrentRetention = func() store.Retention { return l.Load().Store.Retention }
	l.Store(new(*config))
}
