package broker

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"testing"

	"github.com/apogee-mq/apogee/internal/remoting"
	"github.com/apogee-mq/apogee/internal/wire"
)

type scriptedSession func(*wire.Command)

func (s scriptedSession) Handle(req *wire.Command) { s(req) }
func (scriptedSession) Drained()                   {}
func (scriptedSession) Closed()                    {}

func serveScript(t *testing.T, handle func(*remoting.Conn, *wire.Command)) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(remoting.Serve(remoting.ServerConfig{
		Open: func(conn *remoting.Conn) remoting.Session {
			return scriptedSession(func(req *wire.Command) { handle(conn, req) })
		},
		Logger: slog.New(slog.DiscardHandler),
	}, listener).Close)
	return listener.Addr().String()
}

func TestForwardedSendOutlastsTheNextHandover(t *testing.T) {
	f, held := newForwarder(new(net.Dialer)), make(chan func(), 1)
	old := serveScript(t, func(conn *remoting.Conn, req *wire.Command) {
		resp := req.Response()
		held <- func() { conn.Respond(resp) }
	})
	successor := serveScript(t, func(conn *remoting.Conn, req *wire.Command) { conn.Respond(req.Response()) })
	slave := serveScript(t, func(conn *remoting.Conn, req *wire.Command) { f.take(conn, req) })
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { f.run(ctx) })

	client := remoting.NewLine(new(net.Dialer), slave)
	defer client.Close()
	first := make(chan error, 1)
	f.elected.Store(&destination{old, 2})
	running.Go(func() {
		_, err := client.Call(ctx, wire.NewRequest(wire.Send))
		first <- err
	})
	answer := <-held
	f.elected.Store(&destination{successor, 3})
	if _, err := client.Call(ctx, wire.NewRequest(wire.Send)); err != nil {
		t.Error("the send to the new master: ", err)
	}
	answer()
	if err := <-first; err != nil {
		t.Error("the send to the old master: ", err)
	}
}
