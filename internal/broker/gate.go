package broker

import (
	"time"

	"github.com/apogee-mq/apogee/internal/remoting"
	"github.com/apogee-mq/apogee/internal/wire"
)

// briefRecovery is how long after a recovery began requests wait for its end. Most
// take milliseconds, and a refused heartbeat would not come again for 30 s.
const briefRecovery = 1500 * time.Millisecond

// gate is the session of a connection. It hands over to the service once there is one.
type gate struct {
	host    *host
	conn    *remoting.Conn
	session *session
}

func (h *host) gate(conn *remoting.Conn) remoting.Session { return &gate{host: h, conn: conn} }

func (g *gate) Handle(req *wire.Command) {
	if g.session != nil || g.enter(req.Code != wire.GetStatus) {
		g.session.Handle(req)
		return
	}
	resp := req.Response()
	switch req.Code {
	case wire.QueryOffset, wire.GroupMembers:
		g.conn.Close() // any error would make some client skip its backlog, or drop its queues
		return
	case wire.GetStatus:
		resp.Body = wire.Marshal(g.host.status())
	default:
		resp.Fail(wire.Errorf(wire.Unavailable, "this broker is recovering: %s", g.host.standing().problem))
	}
	g.conn.Respond(resp)
}

func (g *gate) enter(mayWait bool) bool {
	if now := g.host.standing(); now.state == wire.Recovering && mayWait {
		select {
		case <-now.ready:
		case <-g.conn.Done():
		case <-time.After(time.Until(now.since.Add(briefRecovery))):
		}
	}
	// If the service is replaced after this, the connection is closed first.
	s := g.host.current.Load()
	if g.host.standing().state == wire.Recovering || g.host.current.Load() != s {
		return false
	}
	g.session = s.sessions.open(g.conn)
	return true
}

func (g *gate) Drained() {
	if g.session != nil {
		g.session.Drained()
	}
}

func (g *gate) Closed() {
	if g.session != nil {
		g.session.Closed()
	}
}
