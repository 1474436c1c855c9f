package config

import (
	"errors"
	"fmt"
	"strings"
)

// A guard is a key that asks for protection that Apogee lacks. To run
// without it would leave data less safe than its owner believes, so it may only be off.
// Once the feature exists, its row moves to the role's table and gets a field.

const useController = "for automatic failover, use enableControllerMode"

func brokerGuards() []key {
	return []key{
		switchGuard("duplicationEnable", "replication by an outside program"),
		advising(switchGuard("enableDLegerCommitLog", "DLedger replication"), useController),
		advising(switchGuard("enableSlaveActingMaster", "a slave that acts as master"), useController),
	}
}

func nameServerGuards() []key {
	return []key{
		advising(switchGuard("enableElectUncleanMaster", "elections that may lose messages"),
			"when no in-sync replica is left, `apogee broker promote --force` says what would be lost, and keeps a copy of it"),
		guard("enableAllTopicList", "hiding the topic list", words("true"), falseWords.has),
		guard("enableTopicList", "hiding the topic list", words("true"), falseWords.has),
	}
}

// advising adds what to use instead to a guard's refusal.
func advising(k key, instead string) key {
	set := k.value.set
	k.value.set = func(text string) error {
		err := set(text)
		if err != nil && !errors.Is(err, errNotAllowed) {
			return fmt.Errorf("%w; %s", err, instead)
		}
		return err
	}
	return k
}

func switchGuard(name, lacks string) key {
	k := guard(name, lacks, falseWords, trueWords.has)
	k.value.allowed = "false"
	return k
}

// guard accepts the values in off, of which the first is the default. It refuses
// those in on for the lack of the feature, and the rest as bad values.
func guard(name, lacks string, off wordSet, on func(string) bool) key {
	current := off[0]
	return key{name: name, lacks: lacks, off: off, value: value{
		allowed: strings.Join(off, " or "),
		get:     func() string { return current },
		set: func(text string) error {
			switch {
			case off.has(text):
				current = text
				return nil
			case on(text):
				return fmt.Errorf("asks for %s, which Apogee does not have; to run without it, write %s=%s", lacks, name, off[0])
			}
			return errNotAllowed
		},
	}}
}
