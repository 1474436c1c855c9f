package client_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/apogee-mq/apogee/client"
	"github.com/apogee-mq/apogee/internal/namesrv"
	"github.com/apogee-mq/apogee/internal/remoting"
	"github.com/apogee-mq/apogee/internal/wire"
)

// The tests in this file pair a real name server with brokers that give the
// answers a healthy one never does.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startNameServer(t *testing.T) (address string, stop func()) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	stop = sync.OnceFunc(namesrv.Serve(namesrv.Config{}, listener).Close)
	t.Cleanup(stop)
	return listener.Addr().String(), stop
}

func newProducer(t *testing.T, nameServers ...string) *client.Producer {
	producer := must(client.NewProducer(client.ProducerConfig{NameServers: nameServers}))
	t.Cleanup(producer.Close)
	return producer
}

// hangUp is a script's way to close the connection instead of answering.
const hangUp wire.Code = -1

type scriptedSession struct {
	conn     *remoting.Conn
	code     wire.Code
	requests *atomic.Int32
}

func (s scriptedSession) Handle(req *wire.Command) {
	s.requests.Add(1)
	if s.code == hangUp {
		s.conn.Close()
		return
	}
	resp := req.Response()
	resp.Code, resp.Remark = s.code, "scripted"
	resp.Fields.Add("queueId", req.Fields.Get("e"))
	resp.Fields.Add("queueOffset", "7")
	s.conn.Respond(resp)
}
func (scriptedSession) Drained() {}
func (scriptedSession) Closed()  {}

// startScripted registers a broker that has the topic t and always answers code.
func startScripted(t *testing.T, nameServer, name string, code wire.Code) (requests *atomic.Int32) {
	requests = new(atomic.Int32)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(remoting.Serve(remoting.ServerConfig{
		Open:   func(c *remoting.Conn) remoting.Session { return scriptedSession{c, code, requests} },
		Logger: slog.New(slog.DiscardHandler),
	}, listener).Close)
	registrar := namesrv.StartRegistrar(namesrv.RegistrarConfig{
		NameServers: []string{nameServer}, BrokerName: name, Address: listener.Addr().String(),
		Topics: func() wire.TopicTable {
			return wire.TopicTable{Topics: map[string]wire.TopicConfig{"t": {ReadQueues: 4, WriteQueues: 4, Perm: 6}}}
		},
	})
	t.Cleanup(registrar.Close)
	if err := registrar.Await(bounded(t)); err != nil {
		t.Fatal(err)
	}
	return requests
}

var hello = client.Message{Topic: "t", Body: []byte("hello")}

func TestSendMovesToAnotherBroker(t *testing.T) {
	for _, code := range []wire.Code{wire.Unavailable, wire.NoPermission, wire.SystemBusy, hangUp} {
		nameServer, _ := startNameServer(t)
		refused := startScripted(t, nameServer, "bad", code)
		startScripted(t, nameServer, "good", wire.Success)
		producer := newProducer(t, nameServer)
		for range 8 {
			if receipt, err := producer.Send(bounded(t), hello); err != nil || receipt.Broker != "good" {
				t.Fatalf("code %d: got %+v, %v", code, receipt, err)
			}
		}
		if refused.Load() == 0 {
			t.Errorf("code %d: the bad broker was never tried", code)
		}
	}
}

func TestSendRetriesOnlyWhereThatCanHelp(t *testing.T) {
	for code, attempts := range map[wire.Code]int32{wire.Unavailable: 3, wire.MessageIllegal: 1} {
		nameServer, _ := startNameServer(t)
		requests := startScripted(t, nameServer, "a", code)
		_, err := newProducer(t, nameServer).Send(bounded(t), hello)
		refusal, ok := errors.AsType[*client.ServerError](err)
		if !ok || refusal.Code != int(code) || refusal.Remark != "scripted" || requests.Load() != attempts {
			t.Errorf("code %d: %v after %d attempts", code, err, requests.Load())
		}
	}
}

func TestAnUnconfirmedSendIsAnErrorAndNotRepeated(t *testing.T) {
	for _, code := range []wire.Code{wire.FlushDiskTimeout, wire.SlaveUnavailable, wire.FlushSlaveTimeout} {
		nameServer, _ := startNameServer(t)
		requests := startScripted(t, nameServer, "a", code)
		_, err := newProducer(t, nameServer).Send(bounded(t), hello)
		if e, ok := errors.AsType[*client.UnconfirmedError](err); !ok || e.Receipt.Offset != 7 || requests.Load() != 1 {
			t.Errorf("code %d: %v after %d attempts", code, err, requests.Load())
		}
	}
}

func TestSendOutlivesNameServers(t *testing.T) {
	live, stopLive := startNameServer(t)
	broken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer broken.Close()
	go func() {
		for socket, err := broken.Accept(); err == nil; socket, err = broken.Accept() {
			_ = socket.Close()
		}
	}()
	startScripted(t, live, "a", wire.Success)
	var producer *client.Producer
	for range 10 { // each starts with a name server picked at random
		producer = newProducer(t, broken.Addr().String(), live)
		must(producer.Send(bounded(t), hello))
	}
	stopLive()
	must(producer.Send(bounded(t), hello))

	producer.Close()
	if _, err := producer.Send(bounded(t), hello); !errors.Is(err, client.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestWithoutTheTopicOrATemplate(t *testing.T) {
	nameServer, _ := startNameServer(t)
	if _, err := newProducer(t, nameServer).Send(bounded(t), hello); !errors.Is(err, client.ErrNoTopic) {
		t.Errorf("Send: %v", err)
	}
	if _, err := client.OpenReader(bounded(t), client.ReaderConfig{NameServers: []string{nameServer}, Topic: "t"}); !errors.Is(err, client.ErrNoTopic) {
		t.Errorf("OpenReader: %v", err)
	}
}

func TestBadInputIsRefusedBeforeSending(t *testing.T) {
	nameServer, _ := startNameServer(t)
	requests := startScripted(t, nameServer, "a", wire.Success)
	producer := newProducer(t, nameServer)
	for want, spoil := range map[string]func(*client.Message){
		"topic name":   func(m *client.Message) { m.Topic = "a b" },
		"no body":      func(m *client.Message) { m.Body = nil },
		"body has":     func(m *client.Message) { m.Body = make([]byte, 16<<20) },
		"space":        func(m *client.Message) { m.Keys = []string{"a b"} },
		"byte 1 or 2":  func(m *client.Message) { m.Tag = "a\x02DELAY\x013" },
		"reserved":     func(m *client.Message) { m.Properties = map[string]string{"TAGS": "a"} },
		"limit is 327": func(m *client.Message) { m.Tag = strings.Repeat("a", 1<<15) },
		"negative":     func(m *client.Message) { m.DelayLevel = -1 },
	} {
		m := hello
		spoil(&m)
		if _, err := producer.Send(bounded(t), m); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q in it", err, want)
		}
	}
	for want, config := range map[string]client.ReaderConfig{
		"no name server": {Topic: "t"},
		"not host:port":  {Topic: "t", NameServers: []string{"localhost"}},
		"empty tag":      {Topic: "t", NameServers: []string{nameServer}, Tags: "a ||"},
		"group name":     {Topic: "t", NameServers: []string{nameServer}, Group: "a b"},
	} {
		if _, err := client.OpenReader(bounded(t), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q in it", err, want)
		}
	}
	if requests.Load() != 0 {
		t.Error("a request reached the broker")
	}
}
