package config

import (
	"fmt"
	"strings"
)

// A guard is a key that asks for protection or failover that Apogee lacks. To run
// without it would leave data less safe than its owner believes, so it may only be off.
// Once the feature exists, its row moves to the role's table and gets a field.

const (
	accessControl = "access control"
	encryption    = "TLS"
	failover      = "automatic failover"
)

func sharedGuards() []key {
	return []key{
		switchGuard("aclEnable", accessControl),
		switchGuard("authenticationEnabled", accessControl),
		switchGuard("authorizationEnabled", accessControl),
		switchGuard("useTLS", encryption),
		switchGuard("tls.enable", encryption),
		switchGuard("tls.server.authClient", encryption),
		switchGuard("tls.client.authServer", encryption),
		guard("tls.server.mode", encryption, words("disabled", "permissive"), words("enforcing").has),
		guard("tls.server.need.client.auth", encryption, words("none", "optional"), words("require").has),
		switchGuard("enableControllerInNamesrv", failover),
	}
}

func brokerGuards() []key {
	return []key{
		switchGuard("allAckInSyncStateSet", failover),
		switchGuard("duplicationEnable", "replication by an outside program"),
		switchGuard("enableDLegerCommitLog", "DLedger replication"),
		switchGuard("enableControllerMode", failover),
		switchGuard("enableSlaveActingMaster", failover),
	}
}

func nameServerGuards() []key {
	return []key{
		guard("enableAllTopicList", "hiding the topic list", words("true"), falseWords.has),
		guard("enableTopicList", "hiding the topic list", words("true"), falseWords.has),
	}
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
				return fmt.Errorf("asks for %s, which Apogee does not have yet; to run without it, write %s=%s", lacks, name, off[0])
			}
			return errNotAllowed
		},
	}}
}
