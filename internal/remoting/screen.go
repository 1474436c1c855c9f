package remoting

import "github.com/apogee-mq/apogee/internal/wire"

// Screen returns the check for a new connection's requests, or nil for none. The check
// runs on the connection's reader, and its error is the response.
type Screen func(*Conn) (check func(*wire.Command) error)

// wrap does not screen one of the cluster's servers, which has checked what it forwards.
func (screen Screen) wrap(c *Conn, session Session) Session {
	if member, ok := c.socket.(interface{ IsMember() bool }); screen == nil || ok && member.IsMember() {
		return session
	}
	if check := screen(c); check != nil {
		return screened{session, c, check}
	}
	return session
}

type screened struct {
	Session
	conn  *Conn
	check func(*wire.Command) error
}

func (s screened) Handle(req *wire.Command) {
	if err := s.check(req); err != nil {
		s.conn.Respond(req.Response().Fail(err))
		return
	}
	s.Session.Handle(req)
}
