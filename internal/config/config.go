// Package config turns RocketMQ's configuration keys, from a file, the environment
// and flags, into small typed configs.
//
// A value is read as its writer meant it, or refused with its place and the fix.
// Keys that Apogee does not use only warn, except those that ask for protection or
// failover that it lacks. docs/configuration.md is the reference.
package config

import "slices"

// Sources says where settings come from. Flags override Env, which overrides File.
type Sources struct {
	File  string    // empty for none
	Env   []string  // in the form of os.Environ
	Flags []Setting // in command-line order
}

// Setting is a key with the text of its value.
type Setting struct {
	Key, Value string
}

// Effective is the value that a key ended up with.
type Effective struct {
	Key, Value string
	Origin     string // "FILE:LINE", "env NAME", "flag --KEY" or "default"
}

// Report tells how a config came about. A load that fails still fills in Warnings.
type Report struct {
	Warnings []string // one line each, starting with the origin
	Settings []Effective
}

const originDefault = "default"

// origin tells where a key that the role reads got its value.
func (r Report) origin(key string) string {
	return r.Settings[slices.IndexFunc(r.Settings, func(s Effective) bool { return s.Key == key })].Origin
}

// Role is a kind of server, each with its own keys.
type Role string

// The roles, named as their commands are.
const (
	RoleBroker     Role = "broker"
	RoleNameServer Role = "namesrv"
)

// Keys returns the names of the keys that change how the role runs.
func (r Role) Keys() []string {
	var names []string
	for _, k := range r.table() {
		if k.lacks == "" {
			names = append(names, k.name)
		}
	}
	return names
}

func (r Role) table() []key {
	if r == RoleNameServer {
		return new(NameServer).keys()
	}
	return new(brokerDraft).keys()
}

// key is one row of a role's table.
type key struct {
	name  string
	alias string // another spelling that RocketMQ has used
	value value

	lacks string  // for a guard, which may only be off: the feature that it asks for
	off   wordSet // if set, no other value may be overlooked
}
