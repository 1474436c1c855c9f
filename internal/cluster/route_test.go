package cluster

import (
	"slices"
	"testing"

	"github.com/apogee-mq/apogee/internal/wire"
)

func TestQueuesOfARoute(t *testing.T) {
	route := Route{
		Queues: []wire.QueueData{
			{BrokerName: "open", ReadQueues: 1, WriteQueues: 8, Perm: 6},
			{BrokerName: "masterless", ReadQueues: 1, WriteQueues: 1, Perm: 6},
			{BrokerName: "draining", ReadQueues: 1, WriteQueues: 1, Perm: 4},
			{BrokerName: "closed", ReadQueues: 1, WriteQueues: 1},
			{BrokerName: "unlisted", ReadQueues: 1, WriteQueues: 1, Perm: 6},
		},
		Brokers: []wire.BrokerGroup{
			{Name: "open", Addresses: map[int64]string{0: "o:0", 1: "o:1"}},
			{Name: "masterless", Addresses: map[int64]string{2: "m:2", 3: "m:3"}},
			{Name: "draining", Addresses: map[int64]string{0: "d:0"}},
			{Name: "closed", Addresses: map[int64]string{0: "c:0"}},
		},
	}
	if got, want := route.Writable(2), []Target{{Queue{"open", 0}, "o:0"}, {Queue{"open", 1}, "o:0"}}; !slices.Equal(got, want) {
		t.Errorf("writable: got %v; want %v", got, want)
	}
	want := []Target{{Queue{"open", 0}, "o:0"}, {Queue{"masterless", 0}, "m:2"}, {Queue{"draining", 0}, "d:0"}}
	if got := route.Readable(); !slices.Equal(got, want) {
		t.Errorf("readable: got %v; want %v", got, want)
	}
}

func TestBracketed(t *testing.T) {
	for address, want := range map[string]string{"h:1": "h:1", "fe80::1:10911": "[fe80::1]:10911", "[::1]:1": "[::1]:1", "": ""} {
		if got := bracketed(address); got != want {
			t.Errorf("%q: got %q", address, got)
		}
	}
}
