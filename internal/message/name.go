package message

import (
	"fmt"
	"strings"
)

const (
	// MaxTopicLength is the longest topic that every client can decode.
	MaxTopicLength = 127
	// MaxGroupLength leaves room for the prefix of the group's retry topic.
	MaxGroupLength = 120
)

// CheckTopicName returns an error that says why name cannot be a topic's.
func CheckTopicName(name string) error { return checkName("topic", name, MaxTopicLength) }

// CheckGroupName returns an error that says why name cannot be a group's.
func CheckGroupName(name string) error { return checkName("group", name, MaxGroupLength) }

func checkName(what, name string, maxLength int) error {
	if name == "" {
		return fmt.Errorf("the %s name is empty", what)
	}
	if len(name) > maxLength {
		return fmt.Errorf("the %s name %.40q... has %d bytes; the limit is %d", what, name, len(name), maxLength)
	}
	for _, r := range name {
		alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
		if !alphanumeric && !strings.ContainsRune("_-%|", r) {
			return fmt.Errorf("the %s name %q contains %q; use only a-z, A-Z, 0-9, _, -, %% and |", what, name, r)
		}
	}
	return nil
}
