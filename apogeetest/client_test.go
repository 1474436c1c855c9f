package apogeetest_test

import (
	"testing"

	"github.com/apogee-mq/apogee/apogeetest"
	"github.com/apogee-mq/apogee/client"
)

func TestAClientOutlivesABroker(t *testing.T) {
	cluster := apogeetest.Start(t, apogeetest.Config{Masters: 2, Topics: map[string]int{"orders": 4}})
	producer, err := client.NewProducer(client.Config{NameServers: cluster.NameServerAddrs()}, client.ProducerOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()

	cluster.Master("broker-a").Kill()
	receipt, err := producer.Send(t.Context(), client.Message{Topic: "orders", Body: []byte("1")})
	if err != nil || receipt.Broker != "broker-b" {
		t.Fatal(receipt, err)
	}
}
