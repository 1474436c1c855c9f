package admin

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/apogee-mq/apogee/internal/wire"
)

// BrokerStatus is what is known of one broker. Beside Name, Cluster, ID and Address,
// a field is empty or nil where that is not known.
type BrokerStatus struct {
	Cluster string `json:"cluster"`
	Name    string `json:"name"`
	ID      int64  `json:"id"`
	Address string `json:"address"`

	// Role is ASYNC_MASTER, SYNC_MASTER or SLAVE.
	Role string `json:"role,omitempty"`
	// State is "leading", "following", "detached" (a slave without its master),
	// "recovering", "running" (all that Apache RocketMQ tells) or "unreachable".
	State string `json:"state"`
	// Permission has the bit 4 if the broker serves pulls, and 2 if it takes sends.
	Permission *int `json:"permission,omitempty"`
	Draining   bool `json:"draining"`
	// Lag is how many bytes of its master's log a slave lacks.
	Lag *int64 `json:"lag,omitempty"`
	// InSync says whether a slave's master counts it as caught up.
	InSync *bool `json:"inSync,omitempty"`
	// Problems are sentences for an operator.
	Problems []string `json:"problems,omitempty"`
}

// Status asks each broker that Brokers lists how it is doing. It fails only if no name
// server answers.
func (c *Client) Status(ctx context.Context) ([]BrokerStatus, error) {
	brokers, err := c.Brokers(ctx)
	if err != nil {
		return nil, err
	}
	states, failures := make([]brokerState, len(brokers)), make([]error, len(brokers))
	var asking sync.WaitGroup
	for i, broker := range brokers {
		asking.Go(func() { states[i], failures[i] = c.inspect(ctx, broker.Address) })
	}
	asking.Wait()

	all := make([]BrokerStatus, len(brokers))
	for i, broker := range brokers {
		status := &all[i]
		*status = BrokerStatus{Cluster: broker.Cluster, Name: broker.Name, ID: broker.ID, Address: broker.Address}
		if failures[i] != nil {
			status.State, status.Problems = "unreachable", []string{failures[i].Error()}
		} else {
			status.describe(states[i])
		}
		first := slices.IndexFunc(brokers, func(b Broker) bool { return b.Name == broker.Name })
		switch hasMaster := brokers[first].ID == wire.MasterID; {
		case !hasMaster && i == first:
			status.Problems = append(status.Problems, "its group has no master, and takes no sends")
		case hasMaster && i != first && failures[first] == nil:
			status.compare(states[i], states[first])
		}
	}
	return all, ctx.Err()
}

func (s *BrokerStatus) describe(state brokerState) {
	s.State, s.Permission, s.Draining = string(state.State), new(int(state.Permission)), state.Draining
	switch {
	case s.ID != wire.MasterID:
		s.Role = "SLAVE"
	case state.Synchronous:
		s.Role = "SYNC_MASTER"
	default:
		s.Role = "ASYNC_MASTER"
	}
	if state.Problem != "" {
		s.Problems = append(s.Problems, state.Problem)
	}
	if state.Damaged > 0 {
		s.Problems = append(s.Problems, fmt.Sprintf("damaged ranges of its log that no replica has repaired: %d", state.Damaged))
	}
	if state.State != wire.Following { // consumers join every replica, so its master says the same
		s.Problems = append(s.Problems, state.Conflicts...)
	}
}

// compare sets what follows from a slave's state, which is zero if unknown, and its master's.
func (s *BrokerStatus) compare(slave, master brokerState) {
	if !master.stock {
		s.InSync = new(false)
	}
	if i := slices.IndexFunc(master.Slaves, func(linked wire.SlaveStatus) bool { return linked.ID == s.ID }); i >= 0 {
		s.Lag, s.InSync = new(max(master.End-master.Slaves[i].Position, 0)), new(master.Slaves[i].InSync)
	} else if slave.State != "" && slave.StoreID == master.StoreID {
		s.Lag = new(max(master.End-slave.End, 0))
	}
}
