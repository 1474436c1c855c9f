package apogeetest

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/apogee-mq/apogee/internal/config"
)

const (
	maxNameServers = 9
	maxMasters     = 26
	maxSlaves      = 8
	maxVoters      = 5
)

// Config describes a cluster. Its zero value is one name server and one broker.
type Config struct {
	// NameServers is how many there are, up to 9. The default is 1.
	NameServers int
	// Masters is how many broker groups there are, up to 26. They are named
	// broker-a, broker-b and so on. The default is 1.
	Masters int
	// Slaves is how many each master has, up to 8.
	Slaves int
	// Sync makes masters wait for their slaves.
	Sync bool
	// Failover has a controller pick each group's master, and replace one that is
	// lost. Its voters are in the first one, three or five name servers. It implies
	// Sync, so a group needs two slaves to keep writing after it loses a broker.
	Failover bool
	// Topics are created on every master, each with that many queues.
	Topics map[string]int
	// BrokerSettings and NameServerSettings hold keys of the config file. Those
	// for a node's identity, addresses and folders are the cluster's to set.
	BrokerSettings, NameServerSettings map[string]string
	// Logger receives the servers' logs. By default they are dropped.
	Logger *slog.Logger
}

func (c Config) withDefaults() (Config, error) {
	c.NameServers, c.Masters = cmp.Or(c.NameServers, 1), cmp.Or(c.Masters, 1)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	switch {
	case c.NameServers < 0 || c.NameServers > maxNameServers || c.Masters < 0 || c.Masters > maxMasters || c.Slaves < 0 || c.Slaves > maxSlaves:
		return c, fmt.Errorf("a cluster has 1 to %d name servers, 1 to %d masters, and 0 to %d slaves for each", maxNameServers, maxMasters, maxSlaves)
	case (c.Sync || c.Failover) && c.Slaves == 0:
		return c, errors.New("a synchronous master stores nothing without a slave; set Slaves")
	}
	return c, nil
}

// voters returns how many name servers the controller runs in.
func (c Config) voters() int {
	if !c.Failover {
		return 0
	}
	return min(c.NameServers-1+c.NameServers%2, maxVoters)
}

// settings are config keys under their usual spelling.
type settings map[string]string

// brokerDefaults spare a developer's crowded disk the limits meant for a server's.
var brokerDefaults = settings{"diskMaxUsedSpaceRatio": "98", "diskSpaceWarningLevelRatio": "98"}

// sources layers the user's keys over defaults, and refuses those that the cluster sets.
func (own settings) sources(defaults, user settings) (src config.Sources, err error) {
	all := settings{}
	maps.Copy(all, defaults)
	for spelling, value := range user {
		key, known := config.CanonicalKey(spelling)
		if !known {
			return src, fmt.Errorf("%q is not a config key", spelling)
		}
		if _, taken := own[key]; taken {
			return src, fmt.Errorf("the cluster sets %s itself; leave it out", key)
		}
		all[key] = value
	}
	maps.Copy(all, own)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		src.Flags = append(src.Flags, config.Setting{Key: key, Value: all[key]})
	}
	return src, nil
}
