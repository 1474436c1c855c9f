package apogeetest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/apogee-mq/apogee/apogeetest"
)

// In a test, use Start, which needs no error check and no Close.
func Example() {
	cluster, err := apogeetest.New(apogeetest.Config{Masters: 2, Topics: map[string]int{"orders": 4}})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	// Clients connect to cluster.NameServerAddrs(). Crash a broker under them:
	broker := cluster.Master("broker-a")
	broker.Kill()
	fmt.Println(cluster.Master("broker-a"), cluster.Master("broker-b"))

	err = broker.Restart(context.Background())
	fmt.Println(cluster.Master("broker-a"), err)
	// Output:
	// <nil> broker-b-0
	// broker-a-0 <nil>
}
