package namesrv

import (
	"github.com/apogee-mq/apogee/internal/remoting"
	"github.com/apogee-mq/apogee/internal/wire"
)

// session serves one connection, a client's or a broker's.
type session struct {
	server     *Server
	conn       *remoting.Conn
	registered bool
	refusal    string // the last one logged
}

// handlers fill in the response to a request, or return why they cannot.
var handlers = map[wire.Code]func(s *session, req, resp *wire.Command) error{
	wire.RegisterBroker:     (*session).register,
	wire.UnregisterBroker:   (*session).unregister,
	wire.QueryDataVersion:   (*session).compareVersion,
	wire.BrokerHeartbeat:    (*session).heartbeat,
	wire.BrokerGroupMembers: (*session).groupMembers,
	wire.GetReplicas:        (*session).replicas,
	wire.WipeWritePerm:      (*session).wipeWritePerm,
	wire.AddWritePerm:       (*session).addWritePerm,
	wire.GetClusterInfo:     (*session).clusterInfo,
	wire.ListTopics:         (*session).listTopics,
	wire.DeleteRoute:        (*session).deleteRoute,
	wire.PutKV:              (*session).putSetting,
	wire.GetKV:              (*session).getSetting,
	wire.DeleteKV:           (*session).deleteSetting,
}

func (s *session) Handle(req *wire.Command) {
	resp := req.Response()
	if req.Code == wire.GetRoute {
		s.route(req, resp)
		return
	}
	if handle, ok := handlers[req.Code]; !ok {
		resp.Fail(remoting.Unsupported(req))
	} else if err := handle(s, req, resp); err != nil {
		resp.Fail(err)
	}
	s.conn.Respond(resp)
}

func (s *session) Drained() {}

func (s *session) Closed() {
	if s.registered {
		s.server.logRemoved(s.server.table.disconnect(s.conn), "its connection closed")
	}
}

// route is the one request whose response may come later.
func (s *session) route(req, resp *wire.Command) {
	args := req.Args()
	topic := args.String("topic")
	if err := args.Err(); err != nil {
		s.conn.Respond(resp.Fail(err))
		return
	}
	s.server.routes.lookUp(routeLookup{topic, s.conn, resp})
}

func (s *session) clusterInfo(req, resp *wire.Command) error {
	if req.Fields.Get(fieldNative) != "" {
		resp.Fields.Add(fieldNative, "true")
	}
	resp.Body = wire.Marshal(s.server.table.clusterInfo())
	return nil
}

func (s *session) listTopics(_, resp *wire.Command) error {
	resp.Body = wire.Marshal(wire.TopicList{Topics: s.server.table.topicNames()})
	return nil
}

func (s *session) deleteRoute(req, _ *wire.Command) error {
	args := req.Args()
	topic := args.String("topic")
	if args.Err() == nil {
		s.server.table.deleteTopic(topic, req.Fields.Get("clusterName"))
	}
	return args.Err()
}
