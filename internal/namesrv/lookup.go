package namesrv

import (
	"iter"
	"maps"
	"slices"

	"github.com/apogee-mq/apogee/internal/wire"
)

// group is the brokers of one name, by id. The first one's topics are the group's.
type group []*broker

func (g group) describe() wire.BrokerGroup {
	addresses := make(map[int64]string, len(g))
	for _, b := range g {
		addresses[b.id] = b.address
	}
	return wire.BrokerGroup{Cluster: g[0].cluster, Name: g[0].name, Addresses: addresses}
}

// groups yields each group, under the table's lock.
func (t *table) groups() iter.Seq[group] {
	return func(yield func(group) bool) {
		t.mu.RLock()
		defer t.mu.RUnlock()
		for rest := t.brokers; len(rest) > 0; {
			size := 1
			for size < len(rest) && rest[size].name == rest[0].name {
				size++
			}
			if !yield(rest[:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}

func (t *table) route(topic string) (route wire.Route, found bool) {
	for g := range t.groups() {
		if q, ok := g[0].topics.get(topic); ok {
			route.Brokers = append(route.Brokers, g.describe())
			route.Queues = append(route.Queues, wire.QueueData{
				BrokerName: g[0].name, ReadQueues: q.read, WriteQueues: q.write, Perm: q.perm, SysFlag: q.sysFlag,
			})
		}
	}
	return route, len(route.Queues) > 0
}

func (t *table) clusterInfo() wire.ClusterInfo {
	info := wire.ClusterInfo{Groups: map[string]wire.BrokerGroup{}, Clusters: map[string][]string{}}
	for g := range t.groups() {
		info.Groups[g[0].name] = g.describe()
		info.Clusters[g[0].cluster] = append(info.Clusters[g[0].cluster], g[0].name)
	}
	return info
}

func (t *table) members(cluster, name string) wire.BrokerGroup {
	for g := range t.groups() {
		if g[0].name == name {
			return g.describe()
		}
	}
	return wire.BrokerGroup{Cluster: cluster, Name: name, Addresses: map[int64]string{}}
}

func (t *table) master(name string) (contact, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if b := t.find(name, wire.MasterID); b != nil {
		return b.contact, true
	}
	return contact{}, false
}

func (t *table) topicNames() []string {
	var sets []*topicSet
	for g := range t.groups() {
		sets = append(sets, g[0].topics)
	}
	union := map[string]struct{}{}
	for _, set := range sets {
		for _, name := range set.names() {
			union[name] = struct{}{}
		}
	}
	names := slices.AppendSeq(make([]string, 0, len(union)), maps.Keys(union))
	slices.Sort(names)
	return names
}
