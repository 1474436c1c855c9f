package admin_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/apogee-mq/apogee/admin"
	"github.com/apogee-mq/apogee/apogeetest"
	"github.com/apogee-mq/apogee/client"
	"github.com/apogee-mq/apogee/internal/wire"
)

func idsOf(messages []admin.Message) (ids []string) {
	for _, m := range messages {
		ids = append(ids, m.ID)
	}
	return ids
}

func TestSearchAgreesWithAFilterOverAll(t *testing.T) {
	p := newPatient(t, apogeetest.Config{Masters: 2})
	tags, keys := []string{"Aa", "BB", "rare"}, []string{"k0", "k1", "k2"} // the first two tags share a hash
	var messages []client.Message
	for i := range 120 {
		messages = append(messages, client.Message{Topic: "orders", Body: []byte("x"), Tag: tags[max(i%2, 2-i)], Keys: keys[i%3:][:1]})
	}
	p.produce(messages...)
	all, err := p.Search(t.Context(), admin.Query{Topic: "orders", Limit: admin.MaxLimit})
	if err != nil || len(all) != len(messages) {
		t.Fatalf("got %d messages, %v", len(all), err)
	}
	times := rapid.Custom(func(t *rapid.T) time.Time {
		if rapid.Bool().Draw(t, "open") {
			return time.Time{}
		}
		return rapid.SampledFrom(all).Draw(t, "at").StoredAt
	})
	ctx := t.Context()
	rapid.Check(t, func(t *rapid.T) {
		q := admin.Query{
			Topic: "orders", Tag: rapid.SampledFrom(append(tags, "", "*", "Aa || rare")).Draw(t, "tag"), Key: rapid.SampledFrom(append(keys, "", "", "")).Draw(t, "key"),
			From: times.Draw(t, "from"), To: times.Draw(t, "to"), Limit: rapid.IntRange(1, 50).Draw(t, "limit"),
		}
		if !q.To.IsZero() && q.To.Before(q.From) {
			q.From, q.To = q.To, q.From
		}
		want := slices.DeleteFunc(slices.Clone(all), func(m admin.Message) bool {
			return q.Tag != "" && q.Tag != "*" && !strings.Contains(q.Tag, m.Tag) ||
				q.Key != "" && m.Keys[0] != q.Key || m.StoredAt.Before(q.From) || !q.To.IsZero() && m.StoredAt.After(q.To)
		})
		if n := min(len(want), q.Limit); q.From.IsZero() || q.Key != "" {
			want = want[len(want)-n:]
		} else {
			want = want[:n]
		}
		if got, err := p.Search(ctx, q); err != nil || !slices.Equal(idsOf(got), idsOf(want)) {
			t.Fatalf("got %q, %v; want %q", idsOf(got), err, idsOf(want))
		}
	})
}

func TestAnOffsetIDIsNeverDialed(t *testing.T) {
	p := newPatient(t, apogeetest.Config{})
	p.connect(func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != p.nameServers[0] && address != p.nodes.Broker("broker-a", 0).Addr() {
			t.Errorf("dialed %s", address)
			return nil, errors.New("not a server of the test")
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	})
	if _, err := p.Message(t.Context(), "", "7F000001000000010000000000000000"); !errors.Is(err, admin.ErrNotFound) {
		t.Error(err)
	}
}

func TestADelayedMessageIsFoundBeforeAndAfterItsTime(t *testing.T) {
	p := newPatient(t, apogeetest.Config{})
	p.produce(client.Message{Topic: "orders", Body: []byte("soon"), DeliverAt: time.Now().Add(3 * time.Second)},
		client.Message{Topic: "orders", Body: []byte("late"), DeliverAt: time.Now().Add(time.Hour)})
	list, err := p.Timers(t.Context(), admin.PendingQuery{})
	p.must(err)
	late := list.Messages[len(list.Messages)-1].Message
	for _, id := range []string{late.ID, late.OffsetID} {
		if m, err := p.Message(t.Context(), "", id); err != nil || !m.Held || string(m.Body) != "late" {
			t.Errorf("got %+v, %v", m, err)
		}
	}
	p.await("the delivered copy", func() bool {
		m, err := p.Message(t.Context(), "", list.Messages[0].Message.OffsetID)
		return len(list.Messages) == 1 || err == nil && !m.Held && string(m.Body) == "soon"
	})
}

func TestTimersComeInPages(t *testing.T) {
	p := newPatient(t, apogeetest.Config{})
	p.must(p.CreateTopic(t.Context(), admin.TopicConfig{Name: "other"}))
	due := time.Now().Add(time.Hour)
	for i := range 6 { // no page holds them all, and they fall due against the order of sending
		body := fmt.Sprint(i, strings.Repeat(".", 1<<20))
		p.produce(client.Message{Topic: "orders", Body: []byte(body), DeliverAt: due.Add(-time.Duration(i) * time.Minute)},
			client.Message{Topic: "other", Body: []byte("x"), DeliverAt: due.Add(-3 * time.Minute)})
	}
	list, err := p.Timers(t.Context(), admin.PendingQuery{Topic: "orders", Limit: 5})
	var got []byte
	for _, timer := range list.Messages {
		got = append(got, timer.Message.Body[0])
	}
	if err != nil || string(got) != "54321" || list.Total != 12 {
		t.Errorf("got %s of %d, %v", got, list.Total, err)
	}
}

func TestAnSQLFilterDecidesAFate(t *testing.T) {
	p := newPatient(t, apogeetest.Config{})
	for group, condition := range map[string]string{"large": "total > 100", "small": "total <= 100 AND TAGS = 'paid'"} {
		p.consume(client.ConsumerOptions{Group: group, Subscriptions: []client.Subscription{{Topic: "orders", SQL: condition}}})
	}
	p.produce(client.Message{Topic: "orders", Body: []byte("x"), Tag: "paid", Properties: map[string]string{"total": "42"}})
	found, err := p.Search(t.Context(), admin.Query{Topic: "orders"})
	p.must(err)
	fates, err := p.Fates(t.Context(), found[0])
	if err != nil || len(fates) != 2 || fates[0].State != admin.Filtered || fates[1].State != admin.Waiting {
		t.Errorf("got %+v, %v", fates, err)
	}
}

func TestRedriveTakesOnlyTheGroupsDeadLetters(t *testing.T) {
	b := newCluster(t).broker("a", 0)
	b.createTopic("orders", 6)
	b.do(send("orders", ""))
	b.must(b.CreateGroup(t.Context(), "billing"))
	found, err := b.Search(t.Context(), admin.Query{Topic: "orders"})
	b.must(err)
	var position int64
	_, err = fmt.Sscanf(found[0].OffsetID[16:], "%X", &position)
	b.must(err)
	redrive := func(group string) wire.Code {
		return b.call(wire.NewRequest(wire.Redrive, "group", group, "offset", fmt.Sprint(position)))
	}
	if live, stranger := redrive("billing"), redrive("nobody"); live != wire.BadParameter || stranger != wire.NoGroup {
		t.Errorf("the codes are %d and %d", live, stranger)
	}

	// More than are marked at once, each with attempts that a redrive gives back.
	for range 70 {
		b.do(wire.NewRequest(wire.SendBack, "group", "billing", "offset", fmt.Sprint(position), "delayLevel", "-1"))
	}
	for _, want := range []int{70, 0} {
		if n, err := b.Redrive(t.Context(), admin.DeadLetterQuery{Group: "billing"}); err != nil || n != want {
			t.Errorf("redrove %d, %v; want %d", n, err, want)
		}
	}
	retries, err := b.Search(t.Context(), admin.Query{Topic: "%RETRY%billing", Limit: 100})
	if err != nil || len(retries) != 70 || retries[0].Retries != 0 || retries[0].OriginalTopic != "orders" {
		t.Errorf("got %d retries, %v", len(retries), err)
	}
}
