package broker_test

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apogee-mq/apogee/internal/broker"
	"github.com/apogee-mq/apogee/internal/disk/crashfs"
	"github.com/apogee-mq/apogee/internal/wire"
)

func TestNewGroupReadsAYoungQueueFromItsStart(t *testing.T) {
	p := start(t).dial()
	p.expect(aboutQueue(wire.QueryOffset), wire.NotFound, "no offset")
	p.ok(send("x", nil))
	equal(t, "the offset", p.offset(wire.QueryOffset), 0)
	p.expect(aboutQueue(wire.QueryOffset, fields{"setZeroIfNotFound": false}), wire.NotFound, "no offset")
	p.expect(aboutQueue(wire.QueryOffset, fields{"queueId": 1}), wire.NotFound, "no offset")
}

func TestCommitMayMoveBackButNotOutside(t *testing.T) {
	p := start(t).dial()
	p.expect(commit(1, nil), wire.NoTopic, orders)
	p.ok(putTopic(nil))
	p.ok(commit(9, nil))
	p.ok(commit(3, nil))
	p.expect(commit(-1, nil), wire.BadParameter, "no offset -1")
	p.expect(commit(1, fields{"queueId": 4}), wire.BadParameter, "queue 4")
	p.expect(commit(1, fields{"consumerGroup": "a b"}), wire.NoGroup, "contains")
	equal(t, "the offset", p.offset(wire.QueryOffset), 3)
}

func TestOffsetsOutliveTheBroker(t *testing.T) {
	fs := crashfs.New(1 << 30)
	s := start(t, on(fs), syncFlush)
	p := s.dial()
	p.ok(putTopic(nil))
	p.ok(commit(5, nil))
	afterCut := fs.AfterPowerCut(rand.New(rand.NewPCG(1, 1)), 0)
	equal(t, "an acknowledged offset after a power cut", start(t, on(afterCut)).dial().offset(wire.QueryOffset), 5)

	p.conn.Notify(commit(6, nil))
	equal(t, "a one-way offset", p.offset(wire.QueryOffset), 6)
	s.stop()
	equal(t, "a one-way offset after a clean stop", start(t, on(fs)).dial().offset(wire.QueryOffset), 6)
}

func TestSearchByTime(t *testing.T) {
	var now atomic.Int64
	p := start(t, func(c *broker.Config) { c.Store.Now = func() time.Time { return time.UnixMilli(now.Load()) } }).dial()
	for _, at := range []int64{100, 200, 200, 300} {
		now.Store(at)
		p.ok(send("x", nil))
	}
	for at, want := range map[int64][2]int64{0: {0, 0}, 100: {0, 0}, 150: {1, 0}, 200: {1, 2}, 300: {3, 3}, 301: {4, 3}} {
		lower := p.offset(wire.SearchOffset, fields{"timestamp": at})
		upper := p.offset(wire.SearchOffset, fields{"timestamp": at, "boundaryType": "UPPER"})
		if got := [2]int64{lower, upper}; got != want {
			t.Errorf("the lower and upper offsets for time %d are %v, want %v", at, got, want)
		}
	}
	equal(t, "the bounds", [2]int64{p.offset(wire.MinOffset), p.offset(wire.MaxOffset)}, [2]int64{0, 4})
	equal(t, "the earliest time", number(t, p.ok(aboutQueue(wire.EarliestStoreTime)), "timestamp"), 100)
	equal(t, "an empty queue's", number(t, p.ok(aboutQueue(wire.EarliestStoreTime, fields{"queueId": 1})), "timestamp"), -1)
}
