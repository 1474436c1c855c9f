// Package cluster is how the client and admin packages reach a cluster: it asks
// the name servers, and keeps one connection to each server.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/apogee-mq/apogee/internal/wire"
)

// callTimeout bounds a request that the server need not wait to answer. It is
// longer than a name server's warm-up and a master's wait for its slaves.
const callTimeout = 3 * time.Second

// Cluster is safe for concurrent use.
type Cluster struct {
	nameServers []string
	preferred   atomic.Int64 // the index of the name server to ask first
	pool        *pool
}

// New checks the name servers' addresses. It dials nothing yet.
func New(nameServers []string) (*Cluster, error) {
	if len(nameServers) == 0 {
		return nil, errors.New("no name server is given; give at least one, as host:port")
	}
	for _, address := range nameServers {
		_, port, _ := net.SplitHostPort(address)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return nil, fmt.Errorf("the name server address %q is not host:port", address)
		}
	}
	c := &Cluster{nameServers: slices.Clone(nameServers), pool: newPool()}
	c.preferred.Store(rand.Int64N(int64(len(nameServers))))
	return c, nil
}

// Close closes every connection. Calls then fail with ErrClosed.
func (c *Cluster) Close() { c.pool.close() }

// Call sends a request to one server. A response that reports a failure is
// returned together with its *ServerError.
func (c *Cluster) Call(ctx context.Context, address string, req *wire.Command) (*wire.Command, error) {
	return c.LongPoll(ctx, address, req, 0)
}

// LongPoll is Call for a request that the server may hold for up to hold.
func (c *Cluster) LongPoll(ctx context.Context, address string, req *wire.Command, hold time.Duration) (*wire.Command, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout+hold)
	defer cancel()
	resp, err := c.pool.call(ctx, address, req)
	if err == nil && resp.Code != wire.Success {
		err = &ServerError{Server: address, Code: int(resp.Code), Remark: resp.Remark}
	}
	return resp, err
}

// Route returns a topic's route, or an error that matches ErrNoTopic.
func (c *Cluster) Route(ctx context.Context, topic string) (Route, error) {
	var route wire.Route
	err := c.ask(ctx, wire.NewRequest(wire.GetRoute, "topic", topic), &route)
	return Route(route), err
}

// Info returns the registered brokers.
func (c *Cluster) Info(ctx context.Context) (info wire.ClusterInfo, err error) {
	err = c.ask(ctx, wire.NewRequest(wire.GetClusterInfo), &info)
	return info, err
}

// Topics returns the names of all topics that have a route.
func (c *Cluster) Topics(ctx context.Context) ([]string, error) {
	var list wire.TopicList
	err := c.ask(ctx, wire.NewRequest(wire.ListTopics), &list)
	return list.Topics, err
}

// ask tries the name servers in turn, and stays with the one that answers.
func (c *Cluster) ask(ctx context.Context, req *wire.Command, body any) error {
	var failures []error
	first := int(c.preferred.Load())
	for i := range c.nameServers {
		at := (first + i) % len(c.nameServers)
		resp, err := c.Call(ctx, c.nameServers[at], req)
		if err == nil {
			err = wire.Unmarshal(resp.Body, body)
		}
		if err == nil || errors.Is(err, ErrNoTopic) || errors.Is(err, ErrClosed) {
			return err
		}
		// Move on even if the caller's time is up, or its next call would hang here too.
		c.preferred.Store(int64((at + 1) % len(c.nameServers)))
		if failures = append(failures, err); ctx.Err() != nil {
			break
		}
	}
	return fmt.Errorf("no name server answered: %w", errors.Join(failures...))
}
