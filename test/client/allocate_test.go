//go:build compat

package client_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apogee-mq/apogee/client"
)

func TestAllocatorsAgreeWithJava(t *testing.T) {
	t.Parallel()
	room := func(name string) string { return strings.Split(name, "@")[0] }
	allocators := map[string]client.Allocator{
		"evenly": client.AllocateEvenly, "turn": client.AllocateInTurn, "hash": client.AllocateByHash(0), "hash3": client.AllocateByHash(3),
		"rooms": client.AllocateInRooms("r0", "r2"), "nearby": client.AllocateNearby(client.AllocateEvenly, room, room),
	}
	random := rand.New(rand.NewPCG(1, 2))
	names := func(format string, most int) (names []string) {
		for i := range 1 + random.IntN(most) {
			names = append(names, fmt.Sprintf(format, random.IntN(4), i))
		}
		slices.Sort(names)
		return names
	}
	var cases, want []string
	for range 200 {
		members, brokers, each := names("r%d@成员%d", 12), names("r%d@broker-%d", 5), 1+random.IntN(12)
		var queues []client.Queue
		for _, broker := range brokers {
			for id := range each {
				queues = append(queues, client.Queue{Topic: "t", Broker: broker, ID: id})
			}
		}
		for name, allocate := range allocators {
			self := members[random.IntN(len(members))]
			var own []int
			for _, q := range allocate(self, members, queues) {
				own = append(own, slices.Index(queues, q))
			}
			slices.Sort(own)
			cases = append(cases, fmt.Sprint(name, " ", self, " ", strings.Join(members, ","), " ", strings.Join(brokers, ","), " ", each))
			want = append(want, fmt.Sprint(own))
		}
	}
	cmd := java("java", "Allocations")
	cmd.Stdin, cmd.Stderr = strings.NewReader(strings.Join(cases, "\n")), t.Output()
	got := strings.Split(strings.TrimSpace(strings.ReplaceAll(string(must(cmd.Output())), ",", "")), "\n")
	if len(got) != len(cases) {
		t.Fatalf("Java answered %d of %d cases", len(got), len(cases))
	}
	for i := range cases {
		if got[i] != want[i] {
			t.Fatalf("%s: Java gives %s, and we give %s", cases[i], got[i], want[i])
		}
	}
}
