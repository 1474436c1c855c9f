package broker_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/apogee-mq/apogee/internal/broker"
	"github.com/apogee-mq/apogee/internal/wire"
)

func TestDelaysFollowStocksPrecedence(t *testing.T) {
	t.Parallel()
	c := new(clock)
	p, began := start(t, c.drives).dial(), c.ms()
	at := func(ms int64) string { return fmt.Sprint("TIMER_DELIVER_MS=", began+ms) }
	p.ok(sendWith("level", "DELAY=1", "TIMER_DELAY_SEC=1", "TIMER_DELAY_MS=1", at(1)))
	p.ok(sendWith("seconds", "DELAY=0", "TIMER_DELAY_SEC=30", "TIMER_DELAY_MS=1", at(1)))
	p.ok(sendWith("ms", "TIMER_DELAY_MS=20000", at(1)))
	p.ok(sendWith("at", at(10_000)))
	for _, past := range []string{at(0), at(-1), "TIMER_DELIVER_MS=-9223372036854775808", "TIMER_DELAY_SEC=-5", "TIMER_DELAY_MS=0"} {
		equal(t, "the handle of a past time", p.ok(send("past", fields{"queueId": 1, "properties": properties(past)})).Fields.Get("recallHandle"), "")
	}
	equal(t, "the number delivered at once", p.offset(wire.MaxOffset, fields{"queueId": 1}), 5)

	c.pass(10 * time.Second)
	p.awaitWaiting(3)
	c.pass(time.Hour)
	p.awaitWaiting(0)
	got := p.queue(orders)
	equal(t, "the queue", bodies(got), "at ms seconds level")
	equal(t, "TIMER_OUT_MS", property(got[0], "TIMER_OUT_MS"), fmt.Sprint(began+10_000))
	p.ok(send("passed on", fields{"properties": string(got[2].Properties)}))
	equal(t, "the number that wait after a delivered timer is sent on", p.waiting(), 0)
}

func TestRecallHoldsAcrossRestarts(t *testing.T) {
	t.Parallel()
	c, fs := new(clock), emptyDisk()
	s := start(t, on(fs), c.drives)
	p := s.dial()
	first, second, kept := p.sendTimer("first", time.Hour), p.sendTimer("second", time.Hour), p.sendTimer("kept", time.Hour)
	for range 2 {
		equal(t, "msgId", p.ok(recall(first, nil)).Fields.Get("msgId"), "first")
		equal(t, "the number that wait", p.waiting(), 2)
	}
	fs = fs.AfterKill()
	s = start(t, on(fs), c.drives)
	s.dial().ok(recall(second, nil))
	s.stop()

	c.pass(2 * time.Hour)
	p = start(t, on(fs), c.drives).dial()
	p.expect(recall(kept, nil), wire.IllegalOperation, "fallen due")
	p.awaitWaiting(0)
	p.expect(recall(kept, nil), wire.IllegalOperation, "fallen due")
	equal(t, "the queue", bodies(p.queue(orders)), "kept")
}

func TestForgedRecallsChangeNothing(t *testing.T) {
	p := start(t).dial()
	handle := p.sendTimer("real", time.Hour)
	raw, err := base64.URLEncoding.DecodeString(handle)
	if err != nil {
		t.Fatal(err)
	}
	forge := func(word int, text string) string {
		words := strings.Fields(string(raw))
		words[word] = text
		return base64.URLEncoding.EncodeToString([]byte(strings.Join(words, " ")))
	}
	for _, forged := range []string{
		"", "?", forge(0, "v2"), forge(1, "refunds"), forge(2, "broker-b"), forge(3, "99999999999999"), forge(4, "other"),
		forge(5, "1"), forge(5, "-9223372036854775808"), forge(5, ""),
	} {
		p.expect(recall(forged, nil), wire.IllegalOperation, "cannot recall")
	}
	p.ok(putTopic(fields{"topic": "refunds"}))
	p.expect(recall(forge(1, "refunds"), fields{"topic": "refunds"}), wire.IllegalOperation, "no such timer")
	equal(t, "the number that wait", p.waiting(), 1)

	p = start(t, func(c *broker.Config) { c.Messaging.Recall = false }).dial()
	equal(t, "the handle", p.sendTimer("real", time.Hour), "")
	p.expect(recall(handle, nil), wire.NoPermission, "recallMessageEnable")
}

func TestRecreatedTopicGetsNothingThatWaitedForTheOldOne(t *testing.T) {
	t.Parallel()
	c := new(clock)
	p := start(t, c.drives).dial()
	p.sendTimer("old", time.Second)
	position := p.place(half("old"))
	p.ok(aboutQueue(wire.DeleteTopic))
	p.sendTimer("new", time.Second)
	p.ok(decide(position, commits, nil))
	c.pass(time.Minute)
	p.awaitWaiting(0)
	equal(t, "the queue", bodies(p.queue(orders)), "new")
}
