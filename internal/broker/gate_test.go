package broker

import (
	"context"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/apogee-mq/apogee/internal/broker/group"
	"github.com/apogee-mq/apogee/internal/broker/pull"
	"github.com/apogee-mq/apogee/internal/broker/stats"
	"github.com/apogee-mq/apogee/internal/remoting"
	"github.com/apogee-mq/apogee/internal/wire"
)

type scriptedSession func(*wire.Command)

func (s scriptedSession) Handle(req *wire.Command) { s(req) }
func (scriptedSession) Drained()                   {}
func (scriptedSession) Closed()                    {}

func serve(t *testing.T, open func(*remoting.Conn) remoting.Session) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(remoting.Serve(remoting.ServerConfig{Open: open, Logger: slog.New(slog.DiscardHandler)}, listener).Close)
	return listener.Addr().String()
}

func serveScript(t *testing.T, handle func(*remoting.Conn, *wire.Command)) (address string) {
	return serve(t, func(conn *remoting.Conn) remoting.Session {
		return scriptedSession(func(req *wire.Command) { handle(conn, req) })
	})
}

func TestRequestsForTheMasterWaitWhileAnElectedSlaveTakesOver(t *testing.T) {
	service := func(leading bool) *sessions {
		answer := func(s *session, req *wire.Command) error { return s.respond(req, strconv.AppendBool(nil, leading)) }
		return &sessions{
			leading: leading, handlers: handlers{wire.SendV2: answer, wire.SendBack: answer, wire.ClientHeartbeat: answer},
			data: &data{traffic: new(stats.Table)}, lot: pull.NewLot(), members: group.NewMembers(group.Parser{}),
		}
	}
	for _, code := range []wire.Code{wire.SendV2, wire.SendBack} {
		h := &host{forwarder: newForwarder(new(net.Dialer)), stage: &stage{now: standing{state: wire.Following}}}
		slave := service(false)
		h.stage.serving.Store(slave)
		h.forwarder.linked.Store(&destination{"127.0.0.1:1", 1}) // the old master's link outlasts the news
		h.stage.steer(h.forwarder, here)
		held := make(chan struct{}, 1)
		address := serve(t, func(conn *remoting.Conn) remoting.Session {
			g := h.gate(conn)
			return scriptedSession(func(req *wire.Command) {
				if req.Code == code {
					if g.(*gate).pass(req) {
						t.Errorf("the slave's service has dealt with the request %d", code)
					}
					held <- struct{}{}
				}
				g.Handle(req)
				g.Drained()
			})
		})
		conn, err := remoting.Dial(t.Context(), new(net.Dialer), address, nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(conn.Close)
		expect := func(response func(context.Context) (*wire.Command, error), leading string) {
			if resp, err := response(t.Context()); err != nil || string(resp.Body) != leading {
				t.Errorf("got %v, %v; want an answer from a service with leading=%s", resp, err, leading)
			}
		}

		expect(conn.Begin(wire.NewRequest(wire.ClientHeartbeat)), "false")
		response := conn.Begin(wire.NewRequest(code))
		<-held
		slave.door.Lock()
		slave.retired = true
		slave.door.Unlock()
		h.stage.serving.Store(service(true))
		h.stage.set(wire.Leading, "", nil)
		expect(response, "true")
	}
}

func TestForwardedSendOutlastsTheNextHandoverAndIsNotOvertaken(t *testing.T) {
	h, held := &host{forwarder: newForwarder(new(net.Dialer))}, make(chan func(), 1)
	var firstAnswered atomic.Bool
	old := serveScript(t, func(conn *remoting.Conn, req *wire.Command) {
		resp := req.Response()
		held <- func() { conn.Respond(resp) }
	})
	successor := serveScript(t, func(conn *remoting.Conn, req *wire.Command) {
		if req.Fields.Get("name") == "second" && !firstAnswered.Load() {
			t.Error("the second send has overtaken the first")
		}
		conn.Respond(req.Response())
	})
	slave := serve(t, h.gate)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { h.forwarder.run(ctx) })
	dial := func() *remoting.Conn {
		conn, err := remoting.Dial(ctx, new(net.Dialer), slave, nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(conn.Close)
		return conn
	}
	send := func(conn *remoting.Conn, name string) (await func()) {
		response := conn.Begin(wire.NewRequest(wire.Send, "name", name))
		return func() {
			if resp, err := response(ctx); err != nil || resp.Err() != nil {
				t.Errorf("the %s send got %v, %v", name, resp, err)
			}
		}
	}

	client := dial()
	h.forwarder.elected.Store(&destination{old, 2})
	first := send(client, "first")
	answerFirst := <-held
	h.forwarder.elected.Store(&destination{successor, 3})
	second := send(client, "second")
	for range 20 { // which gives the second time to overtake
		send(dial(), "other client's")()
	}
	firstAnswered.Store(true)
	answerFirst()
	first()
	second()
}
