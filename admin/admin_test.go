package admin_test

import (
	"log/slog"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/apogee-mq/apogee/admin"
	"github.com/apogee-mq/apogee/internal/cluster"
	"github.com/apogee-mq/apogee/internal/node"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func start(t *testing.T) (*admin.Client, *node.Cluster) {
	t.Helper()
	dev, err := node.StartDev(node.Dev{Dir: t.TempDir(), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dev.Close() })
	client, err := admin.New(admin.Config{NameServers: []string{dev.NameServerAddr()}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client, dev
}

func TestBrokers(t *testing.T) {
	client, dev := start(t)
	brokers, err := client.Brokers(t.Context())
	if err != nil || len(brokers) != 1 || brokers[0].Address != dev.BrokerAddr() || brokers[0].ID != 0 || brokers[0].Name == "" {
		t.Errorf("got %+v, %v", brokers, err)
	}
}

func TestCreateTopicLeavesAnExistingOneAlone(t *testing.T) {
	client, dev := start(t)
	for _, queues := range []int{3, 1} {
		if err := client.CreateTopic(t.Context(), admin.TopicConfig{Name: "orders", Queues: queues}); err != nil {
			t.Fatal(err)
		}
	}
	if names, err := client.TopicNames(t.Context()); err != nil || !slices.Contains(names, "orders") {
		t.Errorf("the topics are %v, %v", names, err)
	}
	routes, err := cluster.Open(cluster.Config{NameServers: []string{dev.NameServerAddr()}})
	if err != nil {
		t.Fatal(err)
	}
	defer routes.Close()
	if route, err := routes.Route(t.Context(), "orders"); err != nil || len(route.Readable()) != 3 || len(route.Writable(99)) != 3 {
		t.Errorf("the route is %+v, %v", route, err)
	}
}

func TestCreateTopicRefusesBadInput(t *testing.T) {
	client, _ := start(t)
	for _, topic := range []admin.TopicConfig{{}, {Name: "a b"}, {Name: "a", Queues: -1}, {Name: "a", Queues: 1 << 40}, {Name: "broker-a"}, {Name: "DefaultCluster"}} {
		if err := client.CreateTopic(t.Context(), topic); err == nil {
			t.Errorf("%+v is accepted", topic)
		}
	}
}
