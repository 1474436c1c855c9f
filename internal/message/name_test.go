package message

import (
	"strings"
	"testing"
)

func TestNames(t *testing.T) {
	for name, want := range map[string]struct{ topic, group bool }{
		"%RETRY%a-Z_0|9":         {true, true},
		strings.Repeat("a", 120): {true, true},
		strings.Repeat("a", 121): {true, false},
		strings.Repeat("a", 127): {true, false},
		strings.Repeat("a", 128): {},
		"":                       {},
		"a b":                    {},
		"../a":                   {},
		"订单":                     {},
	} {
		if topic, group := CheckTopicName(name), CheckGroupName(name); (topic == nil) != want.topic || (group == nil) != want.group {
			t.Errorf("%q: as a topic %v; as a group %v", name, topic, group)
		}
	}
}
