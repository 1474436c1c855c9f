// Package admin inspects and changes an Apogee or Apache RocketMQ cluster.
package admin

import (
	"cmp"
	"context"
	"slices"

	"github.com/apogee-mq/apogee/internal/cluster"
)

// ServerError is a name server's or broker's refusal. It is the same type as
// [github.com/apogee-mq/apogee/client.ServerError].
type ServerError = cluster.ServerError

// Config configures New.
type Config struct {
	// NameServers holds one or more addresses, each host:port.
	NameServers []string
}

// Client is safe for concurrent use.
type Client struct {
	cluster     *cluster.Cluster
	nameServers []string
}

// New checks config. The client connects when it is first used.
func New(config Config) (*Client, error) {
	c, err := cluster.New(config.NameServers)
	if err != nil {
		return nil, err
	}
	return &Client{cluster: c, nameServers: slices.Clone(config.NameServers)}, nil
}

// Close closes the client's connections.
func (c *Client) Close() { c.cluster.Close() }

// Broker is one registered broker process.
type Broker struct {
	Cluster string
	Name    string // shared by a master and its slaves
	ID      int64  // 0 for the master
	Address string // host:port
}

// Brokers lists the brokers that a name server knows, by cluster, name and id.
func (c *Client) Brokers(ctx context.Context) ([]Broker, error) {
	info, err := c.cluster.Info(ctx)
	if err != nil {
		return nil, err
	}
	var brokers []Broker
	for _, group := range info.Groups {
		for id, address := range group.Addresses {
			brokers = append(brokers, Broker{Cluster: group.Cluster, Name: group.Name, ID: id, Address: address})
		}
	}
	slices.SortFunc(brokers, compareBrokers)
	return brokers, nil
}

func compareBrokers(a, b Broker) int {
	return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
}
