package namesrv

import (
	"sync"

	"github.com/apogee-mq/apogee/internal/wire"
)

// maxSettingsSize bounds the text of all settings together.
const maxSettingsSize = 4 << 20

// settings is the key-value table in which mqadmin notes ordered topics. Nothing
// in Apogee reads it, and like the routes it lasts until a restart.
type settings struct {
	mu     sync.Mutex
	values map[settingKey]string
	size   int
}

type settingKey struct{ namespace, key string }

func readSettingKey(args *wire.Args) settingKey {
	return settingKey{args.String("namespace"), args.String("key")}
}

// sizeOf returns how much of the bound the setting takes up now.
func (s *settings) sizeOf(key settingKey) int {
	if value, ok := s.values[key]; ok {
		return len(key.namespace) + len(key.key) + len(value)
	}
	return 0
}

func (s *settings) put(key settingKey, value string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := s.size - s.sizeOf(key) + len(key.namespace) + len(key.key) + len(value)
	if size > maxSettingsSize {
		return wire.Errorf(wire.SystemError, "the key-value table is limited to %d bytes; delete some keys", maxSettingsSize)
	}
	if s.values == nil {
		s.values = map[settingKey]string{}
	}
	s.values[key], s.size = value, size
	return nil
}

func (s *settings) get(key settingKey) (string, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	value, ok := s.values[key]
	return value, ok
}

func (s *settings) delete(key settingKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size -= s.sizeOf(key)
	delete(s.values, key)
}

func (s *session) putSetting(req, _ *wire.Command) error {
	args := req.Args()
	key, value := readSettingKey(&args), args.String("value")
	if args.Err() != nil {
		return args.Err()
	}
	return s.server.settings.put(key, value)
}

func (s *session) getSetting(req, resp *wire.Command) error {
	args := req.Args()
	key := readSettingKey(&args)
	if args.Err() != nil {
		return args.Err()
	}
	value, ok := s.server.settings.get(key)
	if !ok {
		return wire.Errorf(wire.NotFound, "the namespace %q has no key %q", key.namespace, key.key)
	}
	resp.Fields.Add("value", value)
	return nil
}

func (s *session) deleteSetting(req, _ *wire.Command) error {
	args := req.Args()
	key := readSettingKey(&args)
	if args.Err() == nil {
		s.server.settings.delete(key)
	}
	return args.Err()
}
