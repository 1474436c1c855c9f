//go:build compat

package cli

import (
	"path/filepath"
	"testing"

	"github.com/apogee-mq/apogee/test/testbed"
)

func TestCommandsOnStock(t *testing.T) {
	const heapMiB = 384
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	stock, err := testbed.Stock(t.Context(), heapMiB)
	check(err)
	dir := t.TempDir()
	nameServer, err := stock.StartNameServer(t.Context(), filepath.Join(dir, "namesrv"), nil)
	check(err)
	t.Cleanup(nameServer.Close)
	var brokers []*testbed.Process
	for _, name := range []string{"broker-a", "broker-b"} {
		broker, err := stock.NewBroker(filepath.Join(dir, name), testbed.Config{
			"brokerName": name, "messageDelayLevel": delayLevels, "mappedFileSizeCommitLog": "33554432", "brokerFastFailureEnable": "false",
			// A heartbeat that stock handles after its connection has closed leaves a member behind, for this long.
			"channelExpiredTimeout": "25000",
		}, nameServer)
		check(err)
		t.Cleanup(broker.Close)
		check(broker.Start())
		brokers = append(brokers, broker)
	}
	for _, broker := range brokers {
		check(broker.WaitReady(t.Context()))
	}
	for _, folder := range []string{"alone", "shared"} {
		runScripts(t, folder, nameServer.Addr(), true)
	}
}
