package testbed

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/magiconair/properties"
)

const loopback = "127.0.0.1"

// Config holds settings under stock's key names. The testbed's own choice of
// addresses, ports and store folder overrides any given here.
type Config map[string]string

// StartNameServer starts a name server in dir and waits until it answers.
func (p Product) StartNameServer(ctx context.Context, dir string, config Config) (*Process, error) {
	server, err := p.NewNameServer(dir, config)
	if err != nil {
		return nil, err
	}
	return started(ctx, server)
}

// StartBroker starts a broker in dir and waits until every one of its name
// servers lists it. Unless config says otherwise it is the master of broker-a.
func (p Product) StartBroker(ctx context.Context, dir string, config Config, nameServers ...*Process) (*Process, error) {
	server, err := p.NewBroker(dir, config, nameServers...)
	if err != nil {
		return nil, err
	}
	return started(ctx, server)
}

func started(ctx context.Context, server *Process) (*Process, error) {
	if err := server.Restart(ctx); err != nil {
		server.Close()
		return nil, err
	}
	return server, nil
}

// NewNameServer is [Product.StartNameServer] short of [Process.Start].
func (p Product) NewNameServer(dir string, config Config) (*Process, error) {
	return p.newProcess(nameServerRole, dir, func(*Process) Config { return config })
}

// NewBroker is [Product.StartBroker] short of [Process.Start].
func (p Product) NewBroker(dir string, config Config, nameServers ...*Process) (*Process, error) {
	if len(nameServers) == 0 {
		return nil, errors.New("a broker needs at least one name server: without one, stock asks a public host")
	}
	broker, err := p.newProcess(brokerRole, dir, func(broker *Process) Config {
		all := Config{"brokerName": "broker-a"}
		maps.Copy(all, config)
		maps.Copy(all, Config{
			"brokerIP1":        loopback,
			"brokerIP2":        loopback,
			"haListenPort":     strconv.Itoa(broker.ports.main + 1),
			"namesrvAddr":      AddrList(nameServers...),
			"storePathRootDir": broker.StoreDir(),
		})
		return all
	})
	if err != nil {
		return nil, err
	}
	broker.nameServers = nameServers
	return broker, nil
}

// AddrList joins the servers' addresses as namesrvAddr and NAMESRV_ADDR want them.
func AddrList(servers ...*Process) string {
	addrs := make([]string, len(servers))
	for i, server := range servers {
		addrs[i] = server.Addr()
	}
	return strings.Join(addrs, ";")
}

func (p Product) newProcess(r role, dir string, settings func(*Process) Config) (*Process, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	arguments, err := p.arguments(r, dir)
	if err != nil {
		return nil, err
	}
	ports, err := reservePorts()
	if err != nil {
		return nil, err
	}
	file := filepath.Join(dir, string(r)+".conf")
	command := slices.Concat([]string{p.binary}, arguments, []string{"-c", file})
	server := &Process{name: p.name + " " + string(r), command: command, dir: dir, ports: ports}
	config := Config{}
	maps.Copy(config, settings(server))
	maps.Copy(config, Config{"bindAddress": loopback, "listenPort": strconv.Itoa(ports.main)})
	if err := config.write(file); err != nil {
		server.Close()
		return nil, err
	}
	return server, nil
}

func (c Config) write(path string) error {
	file := properties.NewProperties()
	file.DisableExpansion = true
	for key, value := range c {
		if _, _, err := file.Set(key, value); err != nil {
			return err
		}
	}
	file.Sort()
	var text bytes.Buffer
	if _, err := file.Write(&text, properties.ISO_8859_1); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o600)
}
