package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apogee-mq/apogee/client"
)

func TestAMessageArrivesAsItWasSent(t *testing.T) {
	play(t, func(s *scene) {
		m := client.Message{
			Topic: s.topic, Body: []byte("\x00\xff你好"), Tag: "标签", Keys: []string{"k1", "k2"}, OrderKey: "o",
			Properties: map[string]string{"region": "欧洲", "a b": "c=d"},
		}
		p, began := s.producer(client.ProducerOptions{}), time.Now().Truncate(time.Millisecond)
		receipts := append([]client.Receipt{must(p.Send(s.ctx, m))}, must(p.SendBatch(s.ctx, m, m))...)
		for i, d := range s.poll(s.consumer(client.ConsumerOptions{}), 3) {
			s.equal("message", d.Message, m)
			s.equal("receipt", d.Receipt, receipts[i])
			s.equal("times in order", slices.IsSortedFunc([]time.Time{began, d.SentAt, d.StoredAt, time.Now()}, time.Time.Compare), true)
		}
	})
}

func TestEveryAsyncSendGetsItsOwnReceipt(t *testing.T) {
	play(t, func(s *scene) {
		p, bodies := s.producer(client.ProducerOptions{BufferBytes: 64 << 10}), numbered("m", 5000)
		receipts := make([]client.Receipt, len(bodies))
		for i, body := range bodies {
			s.check(p.SendAsync(s.ctx, s.message(body), func(r client.Receipt, err error) {
				if receipts[i] = r; err != nil {
					s.Error(err)
				}
			}))
		}
		s.check(p.Flush(s.ctx))
		stored := map[client.Receipt]string{}
		for _, d := range s.poll(s.consumer(client.ConsumerOptions{}), len(bodies)) {
			stored[d.Receipt] = string(d.Body)
		}
		for i, r := range receipts {
			s.equal("the body at a receipt", stored[r], bodies[i])
		}
	})
}

func TestCloseFinishesAsyncAndOneWaySends(t *testing.T) {
	play(t, func(s *scene) {
		p, async, oneWay := s.producer(client.ProducerOptions{}), numbered("async", 100), numbered("one-way", 100)
		for i := range async {
			s.check(p.SendOneWay(s.ctx, s.message(oneWay[i])))
			s.check(p.SendAsync(s.ctx, s.message(async[i]), nil))
		}
		p.Close()
		s.equal("a send after Close", errors.Is(p.SendAsync(s.ctx, s.message("late"), nil), client.ErrClosed), true)
		s.expect(s.consumer(client.ConsumerOptions{}), slices.Concat(async, oneWay)...)
	})
}

func TestASendCreatesItsTopicUnderAWaitingConsumer(t *testing.T) {
	play(t, func(s *scene) {
		s.topic = newName()
		c := s.consumer(client.ConsumerOptions{Group: s.group, From: client.FromLast()})
		s.send("first")
		s.expect(c, "first")
	})
}

func TestARefusalIsTyped(t *testing.T) {
	play(t, func(s *scene) {
		_, err := s.producer(client.ProducerOptions{}).Send(s.ctx, s.message(strings.Repeat("x", 5<<20)))
		if refusal, ok := errors.AsType[*client.ServerError](err); !ok || refusal.Code != 13 || refusal.Retriable() {
			s.Fatal(err)
		}
	})
}

func TestCompressedBodiesComeBack(t *testing.T) {
	play(t, func(s *scene) {
		var bodies []string
		for _, compression := range []client.Compression{client.Zlib, client.LZ4, client.Zstd} {
			body := strings.Repeat(fmt.Sprint(compression), 5<<20) // too large for a broker as it is
			must(s.producer(client.ProducerOptions{Compression: compression}).Send(s.ctx, s.message(body)))
			bodies = append(bodies, body)
		}
		s.expect(s.consumer(client.ConsumerOptions{}), bodies...)
	})
}

func TestDelayedAndTimedMessagesWait(t *testing.T) {
	play(t, func(s *scene) {
		p, c, began := s.producer(client.ProducerOptions{}), s.consumer(client.ConsumerOptions{}), time.Now()
		for _, m := range []client.Message{
			{Body: []byte("next hour"), DelayLevel: 6}, {Body: []byte("tomorrow"), DeliverAt: began.Add(24 * time.Hour)},
			{Body: []byte("level"), DelayLevel: 1}, {Body: []byte("timer"), DeliverAt: began.Add(2500 * time.Millisecond)}, // stock may be a second early
		} {
			m.Topic = s.topic
			s.check(p.SendAsync(s.ctx, m, nil))
		}
		deliveries := s.poll(c, 2)
		s.equal("bodies", slices.Sorted(slices.Values(bodiesOf(deliveries))), []string{"level", "timer"})
		for _, d := range deliveries {
			s.equal("it waited", d.StoredAt.Sub(began) > 900*time.Millisecond, true)
			s.equal("properties", d.Properties, map[string]string(nil))
		}
	})
}

func TestTransactions(t *testing.T) {
	play(t, func(s *scene) {
		var checked sync.Map
		options := client.ProducerOptions{Group: s.group, Topics: []string{s.topic}, Check: func(context.Context, string, client.Message) client.Decision {
			return client.Undecided
		}}
		p, ids := s.producer(options), map[string]string{}
		begin := func(body string) *client.Transaction {
			tx := must(p.Begin(s.ctx, s.message(body)))
			ids[body] = tx.ID
			return tx
		}
		s.check(begin("rolled back").Rollback(s.ctx))
		tx := begin("committed")
		s.check(tx.Commit(s.ctx))
		s.equal("a second decision fails", tx.Rollback(s.ctx) != nil, true)
		c := s.consumer(client.ConsumerOptions{})
		s.expect(c, "committed")

		begin("forgotten and dropped")
		begin("forgotten and kept")
		p.Close()
		options.Check = func(_ context.Context, id string, m client.Message) client.Decision {
			if _, again := checked.LoadOrStore(id, true); !again {
				panic("the first check fails")
			}
			if id == ids["forgotten and kept"] && string(m.Body) == "forgotten and kept" {
				return client.Commit
			}
			return client.Rollback
		}
		s.producer(options) // a successor that never sends
		d := s.poll(c, 1)[0]
		s.equal("the message", d.Message, s.message("forgotten and kept"))
		s.equal("its id", d.ID, ids["forgotten and kept"])
	})
}

func TestRequestAndReply(t *testing.T) {
	play(t, func(s *scene) {
		p := s.producer(client.ProducerOptions{})
		s.run(s.consumer(client.ConsumerOptions{Group: s.group}), new(journal), func(d *client.Delivery) error {
			if d.Tag == "ignored" {
				return nil
			}
			return d.Reply(s.ctx, client.Message{Body: append([]byte("re: "), d.Body...), Properties: map[string]string{"a": "b"}})
		})
		for _, body := range numbered("q", 8) {
			reply := must(p.Request(s.ctx, s.message(body)))
			s.equal("reply", []any{string(reply.Body), reply.Properties["a"]}, []any{"re: " + body, "b"})
		}
		ctx, cancel := context.WithTimeout(s.ctx, 200*time.Millisecond)
		defer cancel()
		_, err := p.Request(ctx, client.Message{Topic: s.topic, Body: []byte("q"), Tag: "ignored"})
		s.equal("a request without a reply times out", errors.Is(err, context.DeadlineExceeded), true)
	})
}
