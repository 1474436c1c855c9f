package config

import (
	"math"
	"slices"
	"time"
)

// NameServer is everything that a name server is told at its start.
type NameServer struct {
	BindAddress   string
	ListenPort    int           // 0 picks a free port
	BrokerTimeout time.Duration // a broker silent for so long leaves the routes
	ScanInterval  time.Duration
	IdleTimeout   time.Duration // 0 never closes a silent connection
	MergeFrom     []string      // host:port of the name servers whose routes it serves too
	Controller    Controller
}

// DefaultNameServer returns the config of a name server with no file, environment or flags.
func DefaultNameServer() NameServer {
	return NameServer{
		BindAddress:   "0.0.0.0",
		ListenPort:    9876,
		BrokerTimeout: 120 * time.Second,
		ScanInterval:  5 * time.Second,
		IdleTimeout:   120 * time.Second,
	}
}

// LoadNameServer reads a name server's config. The error lists every bad value, one a line.
func LoadNameServer(src Sources) (NameServer, Report, error) {
	file, err := readFile(src.File)
	if err != nil {
		return NameServer{}, Report{}, err
	}
	return loadNameServer(file, src)
}

func loadNameServer(file []entry, src Sources) (NameServer, Report, error) {
	c := newNameServerDraft()
	report, err := resolve(RoleNameServer, c.keys(), file, src)
	if err != nil {
		return NameServer{}, report, err
	}
	if c.Controller, err = c.controller.settle(c.ListenPort, &report); err != nil {
		return NameServer{}, report, err
	}
	return c.NameServer, report, nil
}

// nameServerDraft is a NameServer, with the keys that have no field of their own.
type nameServerDraft struct {
	NameServer
	controller controllerDraft
}

func newNameServerDraft() *nameServerDraft {
	return &nameServerDraft{NameServer: DefaultNameServer(), controller: newControllerDraft()}
}

// keys binds each of a name server's keys to its field of c.
func (c *nameServerDraft) keys() []key {
	return slices.Concat([]key{
		{name: "bindAddress", value: host(&c.BindAddress)},
		{name: "listenPort", value: integer(&c.ListenPort, 0, math.MaxUint16)},
		{name: "brokerChannelExpiredTime", value: milliseconds(&c.BrokerTimeout, 100, math.MaxInt32)},
		{name: "scanNotActiveBrokerInterval", value: milliseconds(&c.ScanInterval, 10, math.MaxInt32)},
		{name: "serverChannelMaxIdleTimeSeconds", value: seconds(&c.IdleTimeout, 0, math.MaxInt32)},
		{name: "mergeFrom", value: addresses(&c.MergeFrom)},
	}, c.controller.keys(), nameServerGuards(), sharedGuards())
}
