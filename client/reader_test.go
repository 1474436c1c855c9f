package client_test

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/apogee-mq/apogee/client"
	"github.com/apogee-mq/apogee/internal/node"
)

var quiet = slog.New(slog.DiscardHandler)

func startCluster(t *testing.T) (nameServer string) {
	cluster := must(node.StartDev(node.Dev{Dir: t.TempDir(), Logger: quiet}))
	t.Cleanup(func() { _ = cluster.Close() })
	return cluster.NameServerAddr()
}

func openReader(t *testing.T, nameServer string, config client.ReaderConfig) *client.Reader {
	config.NameServers, config.Topic, config.Logger = []string{nameServer}, "t", quiet
	// The route of a topic that a send has created may trail the send's answer.
	for ctx := bounded(t); ; time.Sleep(time.Millisecond) {
		reader, err := client.OpenReader(ctx, config)
		if err == nil {
			t.Cleanup(reader.Close)
			return reader
		}
		if !errors.Is(err, client.ErrNoTopic) {
			t.Fatal(err)
		}
	}
}

// sendNumbers sends the numbers from first up to end, and returns them.
func sendNumbers(t *testing.T, producer *client.Producer, first, end int, tag string) (sent []int) {
	for n := first; n < end; n++ {
		must(producer.Send(bounded(t), client.Message{Topic: "t", Tag: tag, Body: []byte(strconv.Itoa(n))}))
		sent = append(sent, n)
	}
	return sent
}

func readNumbers(t *testing.T, reader *client.Reader, count int) (read []int) {
	for range count {
		read = append(read, must(strconv.Atoi(string(must(reader.Read(bounded(t))).Body))))
	}
	return read
}

func checkNumbers(t *testing.T, got, want []int) {
	t.Helper()
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("read %v; want %v", got, want)
	}
}

func TestAMessageArrivesAsSent(t *testing.T) {
	nameServer := startCluster(t)
	sent := client.Message{Topic: "t", Body: []byte{0, 255}, Tag: "已付", Keys: []string{"a", "b"}, Properties: map[string]string{"p": `"v"`}}
	receipt := must(newProducer(t, nameServer).Send(bounded(t), sent))
	got := must(openReader(t, nameServer, client.ReaderConfig{}).Read(bounded(t)))
	got.Properties = map[string]string{"p": got.Properties["p"]} // the broker adds its own
	if !reflect.DeepEqual(got.Message, sent) || got.Receipt != receipt || got.StoredAt.Unix() <= 0 {
		t.Errorf("got %+v; want %+v at %+v", got, sent, receipt)
	}
}

func TestSendsTakeTurnsAndEachQueueIsReadInOrder(t *testing.T) {
	nameServer := startCluster(t)
	sendNumbers(t, newProducer(t, nameServer), 0, 400, "")
	reader := openReader(t, nameServer, client.ReaderConfig{})
	counts := map[int]int64{}
	for range 400 {
		d := must(reader.Read(bounded(t)))
		if d.Offset != counts[d.Queue] {
			t.Fatalf("queue %d gave offset %d; want %d", d.Queue, d.Offset, counts[d.Queue])
		}
		counts[d.Queue]++
	}
	if !reflect.DeepEqual(counts, map[int]int64{0: 100, 1: 100, 2: 100, 3: 100}) {
		t.Errorf("the queues hold %v", counts)
	}
}

func TestFromLastWithTags(t *testing.T) {
	nameServer := startCluster(t)
	producer := newProducer(t, nameServer)
	sendNumbers(t, producer, 0, 4, "Aa")
	reader := openReader(t, nameServer, client.ReaderConfig{From: client.FromLast, Tags: "Aa || c"})
	sendNumbers(t, producer, 4, 8, "BB") // which has the hash of Aa
	want := append(sendNumbers(t, producer, 8, 12, "Aa"), sendNumbers(t, producer, 12, 16, "c")...)
	checkNumbers(t, readNumbers(t, reader, 8), want)
}

func TestAGroupResumesAfterWhatWasReadAndCommitted(t *testing.T) {
	nameServer := startCluster(t)
	producer := newProducer(t, nameServer)
	sendNumbers(t, producer, 0, 4, "")
	session := func(count int, commit bool) []int {
		reader := openReader(t, nameServer, client.ReaderConfig{Group: "g", From: client.FromLast})
		defer reader.Close()
		read := readNumbers(t, reader, count)
		if commit {
			if err := reader.Commit(bounded(t)); err != nil {
				t.Fatal(err)
			}
		}
		return read
	}
	session(0, true)
	want := sendNumbers(t, producer, 4, 24, "")
	first := session(7, true)
	session(5, false)
	checkNumbers(t, append(first, session(13, true)...), want)
}

func TestAReaderAndAProducerOutliveARestart(t *testing.T) {
	dev := node.Dev{Dir: t.TempDir(), Logger: quiet}
	cluster := must(node.StartDev(dev))
	producer := newProducer(t, cluster.NameServerAddr())
	want := sendNumbers(t, producer, 0, 4, "")
	reader := openReader(t, cluster.NameServerAddr(), client.ReaderConfig{})
	read := readNumbers(t, reader, 4)
	if err := cluster.Close(); err != nil {
		t.Fatal(err)
	}
	dev.NameServerPort = int(netip.MustParseAddrPort(cluster.NameServerAddr()).Port())
	dev.BrokerPort = int(netip.MustParseAddrPort(cluster.BrokerAddr()).Port())
	defer must(node.StartDev(dev)).Close()
	want = append(want, sendNumbers(t, producer, 4, 8, "")...)
	checkNumbers(t, append(read, readNumbers(t, reader, 4)...), want)
}

func TestReadEndsWithItsContextOrClose(t *testing.T) {
	nameServer := startCluster(t)
	sendNumbers(t, newProducer(t, nameServer), 0, 1, "")
	reader := openReader(t, nameServer, client.ReaderConfig{From: client.FromLast})
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if _, err := reader.Read(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("with a canceled context: %v", err)
	}
	go reader.Close()
	if _, err := reader.Read(bounded(t)); !errors.Is(err, client.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}
