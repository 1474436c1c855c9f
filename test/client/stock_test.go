//go:build compat

package client_test

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"sync"

	"github.com/apogee-mq/apogee/test/testbed"
)

func init() { products = append(products, product{"stock", sync.OnceValues(startStock)}) }

func startStock() (string, error) {
	const heapMiB = 512
	ctx := context.Background()
	stock, err := testbed.Stock(ctx, heapMiB)
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp("", "apogee-client-")
	if err != nil {
		return "", err
	}
	atExit(func() { _ = os.RemoveAll(dir) }) // no result depends on it
	nameServer, err := stock.StartNameServer(ctx, filepath.Join(dir, "namesrv"), nil)
	if err != nil {
		return "", err
	}
	atExit(nameServer.Close)
	for _, name := range []string{"broker-a", "broker-b"} {
		// Segments of 1 GiB would fill a small disk, and on busy cores stock would refuse
		// sends that wait for 200 ms.
		config := testbed.Config{"brokerName": name, "mappedFileSizeCommitLog": "33554432", "brokerFastFailureEnable": "false"}
		maps.Copy(config, brokerSettings)
		broker, err := stock.StartBroker(ctx, filepath.Join(dir, name), config, nameServer)
		if err != nil {
			return "", err
		}
		atExit(broker.Close)
	}
	return nameServer.Addr(), nil
}
