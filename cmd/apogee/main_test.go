package main

import (
	"os"
	"syscall"
	"testing"
)

func TestVersion(t *testing.T) {
	p := launch(t, "version")
	p.exits(0)
	p.await(`^(apogee \d+\.\d+\.\d+) `)
}

func TestUnknownFlagPointsToHelp(t *testing.T) {
	launch(t, "dev", "--fast").exits(1, "--fast", "apogee dev --help")
}

func launchDev(t *testing.T, flags ...string) (dev *process, nameServer string) {
	t.Helper()
	dev = launch(t, append([]string{"dev", "--namesrv-port=0", "--broker-port=0"}, flags...)...)
	return dev, dev.await(`Name server +(127\.0\.0\.1:\d+)\n`)
}

func TestDevServesSendAndConsumeAndCleansUp(t *testing.T) {
	dev, nameServer := launchDev(t)
	dev.await(`Broker +(127\.0\.0\.1:\d+) `)
	launch(t, "send", "orders", "hello", "-n", nameServer).exits(0)
	launch(t, "consume", "orders", "--count=1", "-n", nameServer).exits(0, "hello\n")
	dev.signal(syscall.SIGTERM).exits(0, "apogee send orders hello -n "+nameServer)
	if left, err := os.ReadDir(dev.temp); err != nil || len(left) > 0 {
		t.Errorf("it left %v behind (%v)", left, err)
	}
}

func TestDevKeepsMessagesInItsDataFolder(t *testing.T) {
	dir := t.TempDir()
	dev, nameServer := launchDev(t, "--data", dir)
	launch(t, "send", "orders", "kept", "-n", nameServer).exits(0)
	dev.signal(syscall.SIGINT).exits(0)
	_, nameServer = launchDev(t, "--data", dir)
	launch(t, "consume", "orders", "--count=1", "-n", nameServer).exits(0, "kept\n")
}

func TestServersStopCleanlyOnSIGTERM(t *testing.T) {
	names := launch(t, "namesrv", "--bindAddress=127.0.0.1", anyPort)
	broker := launchBroker(t, t.TempDir(), anyPort, "-n", names.await(`ready" address=(\S+)\n`))
	broker.brokerAddress()
	broker.signal(syscall.SIGTERM).exits(0, "the broker has stopped")
	names.signal(syscall.SIGTERM).exits(0, "the name server has stopped")
}
