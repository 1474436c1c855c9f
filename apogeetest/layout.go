package apogeetest

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/apogee-mq/apogee/internal/config"
	"github.com/apogee-mq/apogee/internal/node"
)

// layOut gives every node its ports and its config.
func (c *Cluster) layOut() error {
	for i := range c.config.NameServers {
		n, err := c.newNameServer(fmt.Sprint("namesrv-", i), nil)
		if err != nil {
			return err
		}
		c.nameServers = append(c.nameServers, n)
	}
	for i := range c.config.Masters {
		for id := range 1 + c.config.Slaves {
			n, err := c.newBroker(fmt.Sprintf("broker-%c", 'a'+i), id)
			if err != nil {
				return err
			}
			c.brokers = append(c.brokers, n)
		}
	}
	return nil
}

func (c *Cluster) newNameServer(name string, mergeFrom []string) (n *Node, err error) {
	n = &Node{cluster: c, name: name}
	if n.port, err = c.network.reserve(n, 0); err != nil {
		return nil, err
	}
	own := settings{"bindAddress": loopback, "listenPort": strconv.Itoa(n.port), "mergeFrom": strings.Join(mergeFrom, ";")}
	src, err := own.sources(nil, c.config.NameServerSettings)
	if err != nil {
		return nil, err
	}
	loaded, _, err := config.LoadNameServer(src)
	loaded.ConfigStorePath = filepath.Join(c.dir, name+".conf") // not the user's home
	n.launch = func(options ...node.Option) (life, error) {
		server, err := node.StartNameServer(loaded, c.config.Logger.With("node", name), options...)
		return life{close: func() error { server.Close(); return nil }}, err
	}
	return n, err
}

func (c *Cluster) newBroker(group string, id int) (n *Node, err error) {
	n = &Node{cluster: c, name: fmt.Sprint(group, "-", id), group: group}
	if n.port, err = c.network.reserveWithVIP(n); err != nil {
		return nil, err
	}
	replicationPort, err := c.network.reserve(n, 0)
	if err != nil {
		return nil, err
	}
	role := "ASYNC_MASTER"
	if id > 0 {
		role = "SLAVE"
	} else if c.config.Sync {
		role = "SYNC_MASTER"
	}
	own := settings{
		"brokerName": group, "brokerId": strconv.Itoa(id), "brokerRole": role,
		"bindAddress": loopback, "brokerIP1": loopback, "brokerIP2": loopback,
		"listenPort": strconv.Itoa(n.port), "haListenPort": strconv.Itoa(replicationPort),
		"namesrvAddr": strings.Join(c.NameServerAddrs(), ";"), "storePathRootDir": filepath.Join(c.dir, n.name),
	}
	src, err := own.sources(brokerDefaults, c.config.BrokerSettings)
	if err != nil {
		return nil, err
	}
	loaded, _, err := config.LoadBroker(src)
	n.launch = func(options ...node.Option) (life, error) {
		broker, err := node.StartBroker(loaded, c.config.Logger.With("node", n.name), options...)
		return life{broker: broker, close: func() error { return broker.Close() }}, err
	}
	return n, err
}
