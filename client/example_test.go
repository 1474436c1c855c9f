package client_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"sync"

	"github.com/apogee-mq/apogee/apogeetest"
	"github.com/apogee-mq/apogee/client"
)

// startCluster stands in for a real one, whose Config would name its name servers.
func startCluster() (_ client.Config, stop func()) {
	cluster, err := apogeetest.New(apogeetest.Config{Topics: map[string]int{"orders": 4}})
	if err != nil {
		log.Fatal(err)
	}
	return client.Config{NameServers: cluster.NameServerAddrs()}, func() { _ = cluster.Close() }
}

func Example() {
	config, stop := startCluster()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	producer, err := client.NewProducer(config, client.ProducerOptions{})
	if err != nil {
		panic(err)
	}
	defer producer.Close()
	if _, err := producer.Send(ctx, client.Message{Topic: "orders", Tag: "paid", Body: []byte("order 17")}); err != nil {
		panic(err)
	}

	consumer, err := client.NewConsumer(ctx, config, client.ConsumerOptions{
		Group:         "shipping",
		Subscriptions: []client.Subscription{{Topic: "orders", Tags: "paid"}},
	})
	if err != nil {
		panic(err)
	}
	defer consumer.Close()
	err = consumer.Run(ctx, func(_ context.Context, d *client.Delivery) error {
		fmt.Printf("%s is %s\n", d.Body, d.Tag)
		cancel() // a service would run on
		return nil
	})
	fmt.Println(err)
	// Output:
	// order 17 is paid
	// context canceled
}

func ExampleProducer_SendAsync() {
	config, stop := startCluster()
	defer stop()
	producer := must(client.NewProducer(config, client.ProducerOptions{}))
	defer producer.Close() // waits for every result

	for _, step := range []string{"placed", "paid", "shipped"} {
		m := client.Message{Topic: "orders", OrderKey: "order-17", Body: []byte(step)}
		err := producer.SendAsync(context.Background(), m, func(r client.Receipt, err error) {
			fmt.Println(step, "is at offset", r.Offset, err)
		})
		if err != nil {
			panic(err)
		}
	}
	// Output:
	// placed is at offset 0 <nil>
	// paid is at offset 1 <nil>
	// shipped is at offset 2 <nil>
}

func ExampleConsumer_Poll() {
	config, stop := startCluster()
	defer stop()
	ctx := context.Background()
	producer := must(client.NewProducer(config, client.ProducerOptions{}))
	defer producer.Close()
	must(producer.SendBatch(ctx, client.Message{Topic: "orders", Body: []byte("one")}, client.Message{Topic: "orders", Body: []byte("two")}))

	consumer := must(client.NewConsumer(ctx, config, client.ConsumerOptions{Group: "archive", Subscriptions: []client.Subscription{{Topic: "orders"}}}))
	defer consumer.Close() // stores the offsets
	for _, d := range must(consumer.Poll(ctx, 100)) {
		fmt.Printf("%s\n", d.Body)
		d.Ack()
	}
	// Output:
	// one
	// two
}

func ExampleProducer_Begin() {
	config, stop := startCluster()
	defer stop()
	ctx := context.Background()
	var database sync.Map

	producer := must(client.NewProducer(config, client.ProducerOptions{
		Group:  "checkout",
		Topics: []string{"orders"},
		Check: func(_ context.Context, id string, _ client.Message) client.Decision {
			if _, saved := database.Load(id); saved {
				return client.Commit
			}
			return client.Rollback // or Undecided, if the work may still be running
		},
	}))
	defer producer.Close()

	tx := must(producer.Begin(ctx, client.Message{Topic: "orders", Body: []byte("order 17")}))
	database.Store(tx.ID, "order 17")
	fmt.Println(tx.Commit(ctx))
	// Output: <nil>
}

func ExampleProducer_Request() {
	config, stop := startCluster()
	defer stop()
	ctx := context.Background()

	consumer := must(client.NewConsumer(ctx, config, client.ConsumerOptions{Group: "desk", Subscriptions: []client.Subscription{{Topic: "orders"}}}))
	defer consumer.Close()
	go consumer.Run(ctx, func(ctx context.Context, d *client.Delivery) error { //nolint:errcheck // nil after Close
		return d.Reply(ctx, client.Message{Body: []byte(strings.ToUpper(string(d.Body)))})
	})

	producer := must(client.NewProducer(config, client.ProducerOptions{}))
	defer producer.Close()
	reply := must(producer.Request(ctx, client.Message{Topic: "orders", Body: []byte("hello")}))
	fmt.Printf("%s\n", reply.Body)
	// Output: HELLO
}
