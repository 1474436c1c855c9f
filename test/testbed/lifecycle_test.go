package testbed

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestApogeeLifecycle(t *testing.T) {
	product, err := Apogee(t.Context())
	check(t, err)
	testLifecycle(t, product, 0)
}

func testLifecycle(t *testing.T, product Product, cleanExit int) {
	ctx, dir := t.Context(), t.TempDir()
	nameServer, err := product.StartNameServer(ctx, dir+"/namesrv", nil)
	check(t, err)
	defer nameServer.Close()
	broker, err := product.StartBroker(ctx, dir+"/broker", Config{"brokerName": "lifecycle"}, nameServer)
	check(t, err)
	defer broker.Close()
	if info, err := nameServer.clusterInfo(ctx); !strings.Contains(string(info), `"lifecycle"`) {
		t.Errorf("the name server lists %s, %v", info, err)
	}

	check(t, broker.Pause())
	// A signal takes effect soon, not at once: ask until the answers stop.
	for err == nil {
		_, err = broker.clusterInfo(ctx)
	}
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a paused broker should be silent, got %v", err)
	}
	check(t, broker.Resume())
	check(t, broker.WaitReady(ctx))

	broker.Kill()
	if err := broker.WaitReady(ctx); broker.PID() != 0 || err == nil || !strings.Contains(err.Error(), "killed") {
		t.Errorf("after Kill: pid %d, %v", broker.PID(), err)
	}
	check(t, broker.Restart(ctx))

	check(t, nameServer.Pause())
	patience, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if code, err := nameServer.Stop(patience); code != cleanExit || err != nil {
		t.Errorf("Stop of a paused server = %d, %v; want %d", code, err, cleanExit)
	}
}

func TestBrokerAdvertisesOnlyLoopback(t *testing.T) {
	product, err := Apogee(t.Context())
	check(t, err)
	nameServer, err := product.NewNameServer(t.TempDir(), nil)
	check(t, err)
	defer nameServer.Close()
	broker, err := product.NewBroker(t.TempDir(), Config{"brokerIP1": "localhost"}, nameServer)
	check(t, err)
	defer broker.Close()
	if err := broker.Configure(Config{"brokerIP1": "broker.invalid"}); err == nil {
		t.Error("a host other than loopback was accepted")
	}
	if addr := broker.AdvertisedAddr(); !strings.HasPrefix(addr, "localhost:") {
		t.Errorf("the broker advertises %s", addr)
	}
}

func TestPortBlocksAreExclusive(t *testing.T) {
	first, err := reservePorts()
	check(t, err)
	defer first.release()
	second, err := reservePorts()
	check(t, err)
	defer second.release()
	if gap := second.main - first.main; gap > -blockSize && gap < blockSize {
		t.Errorf("the blocks of %d and %d overlap", first.main, second.main)
	}
}
