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

// parkers are handlers that take the response over, unless they return an error.
var parkers = map[wire.Code]func(s *session, req, resp *wire.Command) error{
	wire.GetRoute:    (*session).route,
	wire.WatchRoutes: (*session).watch,
}

func (s *session) Handle(req *wire.Command) {
	resp := req.Response()
	if park, ok := parkers[req.Code]; ok {
		err := park(s, req, resp)
		if err == nil {
			return
		}
		resp.Fail(err)
	} else if handle, ok := handlers[req.Code]; !ok {
		resp.Fail(remoting.Unsupported(req))
	} else if err := handle(s, req, resp); err != nil {
		resp.Fail(err)
	}
	s.conn.Respond(resp)
}

func (s *session) Drained() {}

func (s *session) Closed() {
	s.server.watches.disconnect(s.conn)
	if s.registered {
		s.server.logRemoved(s.server.table.disconnect(s.conn), "its connection closed")
	}
}

func isNative(req *wire.Command) bool { return req.Fields.Get(wire.FieldApogee) != "" }

func (s *session) route(req, resp *wire.Command) error {
	args := req.Args()
	topic := args.String("topic")
	if args.Err() == nil {
		s.server.routes.lookUp(routeLookup{topic, isNative(req), s.conn, resp})
	}
	return args.Err()
}

func (s *session) watch(req, resp *wire.Command) error {
	asked, err := readWatch(req)
	if err != nil {
		return err
	}
	return s.server.watches.park(s.conn, asked, resp)
}

func (s *session) clusterInfo(req, resp *wire.Command) error {
	info := s.server.table.clusterInfo()
	if isNative(req) {
		resp.Fields.Add(wire.FieldApogee, "true")
	} else {
		for name, g := range info.Groups {
			info.Groups[name] = forStock(g)
		}
	}
	resp.Body = wire.Marshal(info)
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
