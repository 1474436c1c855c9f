package client_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"

	"github.com/apogee-mq/apogee/admin"
	"github.com/apogee-mq/apogee/client"
	"github.com/apogee-mq/apogee/internal/node"
)

func Example() {
	nameServer, stop := startExampleCluster() // such as "127.0.0.1:9876", from `apogee dev`
	defer stop()
	if err := sendAndRead(context.Background(), []string{nameServer}); err != nil {
		fmt.Println(err)
	}
	// Output: paid: order 17
}

func sendAndRead(ctx context.Context, nameServers []string) error {
	operator, err := admin.New(admin.Config{NameServers: nameServers})
	if err != nil {
		return err
	}
	defer operator.Close()
	if err := operator.CreateTopic(ctx, admin.TopicConfig{Name: "orders"}); err != nil {
		return err
	}

	producer, err := client.NewProducer(client.ProducerConfig{NameServers: nameServers})
	if err != nil {
		return err
	}
	defer producer.Close()
	if _, err := producer.Send(ctx, client.Message{Topic: "orders", Tag: "paid", Body: []byte("order 17")}); err != nil {
		return err
	}

	reader, err := client.OpenReader(ctx, client.ReaderConfig{NameServers: nameServers, Topic: "orders"})
	if err != nil {
		return err
	}
	defer reader.Close()
	delivery, err := reader.Read(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("%s: %s\n", delivery.Tag, delivery.Body)
	return nil
}

func startExampleCluster() (nameServer string, stop func()) {
	dir, err := os.MkdirTemp("", "apogee-example")
	if err != nil {
		log.Fatal(err)
	}
	cluster, err := node.StartDev(node.Dev{Dir: dir, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	return cluster.NameServerAddr(), func() {
		_ = cluster.Close()
		_ = os.RemoveAll(dir)
	}
}
