package broker_test

import (
	"errors"
	"testing"

	"github.com/apogee-mq/apogee/internal/message"
	"github.com/apogee-mq/apogee/internal/wire"
)

const replyTopic = "east_REPLY_TOPIC"

func reply(code wire.Code, to string) *wire.Command {
	props := properties("MSG_TYPE=reply", "CORRELATION_ID=7", "REPLY_TO_CLIENT="+to)
	if code == wire.SendReplyV2 {
		return sendShort(code, "pong", fields{"b": replyTopic, "i": props})
	}
	req := send("pong", fields{"topic": replyTopic, "properties": props})
	req.Code = code
	return req
}

func TestReplyReachesItsRequester(t *testing.T) {
	s := start(t)
	requester, replier := s.dial(), s.dial()
	requester.ok(producerHeartbeat("asker"))
	for _, code := range []wire.Code{wire.SendReply, wire.SendReplyV2} {
		await := replier.begin(reply(code, "asker"))
		push := requester.next(wire.PushReply)
		replier.ok(heartbeat("replier")) // its connection is not held up
		props := message.Properties(push.Fields.Get("properties"))
		equal(t, "the reply", string(push.Body)+" "+string(props.Get("CORRELATION_ID")), "pong 7")
		equal(t, "its header", push.Fields.Get("topic")+" "+push.Fields.Get("bornTimestamp")+" "+push.Fields.Get("storeHost"), replyTopic+" 1234 "+s.address)
		equal(t, "PUSH_REPLY_TIME", string(props.Get("PUSH_REPLY_TIME")), push.Fields.Get("storeTimestamp"))
		requester.conn.Respond(push.Response())
		resp := await()
		equal(t, "the answer's code", resp.Code, wire.Success)
		equal(t, "its queueOffset", number(t, resp, "queueOffset"), 0)
	}
}

func TestReplyThatIsNotTakenFails(t *testing.T) {
	s := start(t)
	requester, replier := s.dial(), s.dial()
	replier.expect(reply(wire.SendReply, "asker"), wire.SystemError, "not connected")
	requester.ok(producerHeartbeat(""))
	replier.expect(reply(wire.SendReply, ""), wire.SystemError, "REPLY_TO_CLIENT")
	requester.ok(producerHeartbeat("asker"))
	for _, refuse := range []func(*wire.Command){
		func(push *wire.Command) { requester.conn.Respond(push.Response().Fail(errors.New("busy"))) },
		func(*wire.Command) { requester.conn.Close() },
	} {
		await := replier.begin(reply(wire.SendReply, "asker"))
		refuse(requester.next(wire.PushReply))
		resp := await()
		equal(t, "the answer's code", resp.Code, wire.SystemError)
		expectWords(t, resp.Remark, "did not take the reply")
	}
}
