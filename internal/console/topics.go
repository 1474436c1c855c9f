package console

import (
	"context"
	"net/url"

	"github.com/apogee-mq/apogee/admin"
)

type topicPages struct {
	sampler *sampler
	cluster *admin.Client
}

var topicMeasures = map[string]func(admin.Topic) float64{
	"rate":     func(t admin.Topic) float64 { return t.SendRate },
	"messages": func(t admin.Topic) float64 { return float64(t.Messages) },
	"groups":   func(t admin.Topic) float64 { return float64(len(t.Groups)) },
}

// table is a listing with a small chart for each row.
type table[T any] struct {
	listing[T]
	Trends []graph
}

func (p topicPages) list(ctx context.Context, form url.Values) (view, error) {
	t := table[admin.Topic]{listing: search(p.sampler.watch(ctx).Topics, form, func(t admin.Topic) string { return t.Name }, topicMeasures)}
	for _, topic := range t.Rows {
		t.Trends = append(t.Trends, p.sampler.graph("", topic.Name, topicSent))
	}
	return view{Template: "topics", Section: "/topics", Title: phrase("Topics"), Live: true, Data: t}, nil
}

type topicDetail struct {
	admin.Topic
	Graphs   []graph
	Findings []admin.Finding
	Readers  []reader
	Queues   listing[topicQueue]
}

// reader is a group, with its lag in one topic.
type reader struct {
	Name    string
	Members int
	Lag     int64
}

type topicQueue struct {
	Broker string
	admin.QueueRange
}

// one asks the cluster for a topic that is not sampled: a new one, or one of retries.
func (p topicPages) one(ctx context.Context, form url.Values) (_ view, err error) {
	seen, name := p.sampler.watch(ctx), field(form, "name")
	topic, sampled := seen.topic(name)
	if !sampled {
		if topic, err = p.cluster.Topic(ctx, name); failed(err) {
			return view{Section: "/topics"}, err
		}
	}
	d := topicDetail{Topic: topic, Findings: firstFew(seen.findingsOn(func(f admin.Finding) bool { return f.Topic == name }))}
	if sampled {
		d.Graphs = []graph{p.sampler.graph(phrase("Messages a second"), name, topicSent)}
	}
	for _, group := range topic.Groups {
		g, _ := seen.group(group) // a new group has no figures yet
		r := reader{Name: group, Members: len(g.Members)}
		for _, q := range g.Queues {
			if q.Topic == name {
				r.Lag += q.Lag
			}
		}
		d.Readers = append(d.Readers, r)
	}
	var queues []topicQueue
	for _, share := range topic.Shares {
		for _, q := range share.Queues {
			queues = append(queues, topicQueue{share.Broker, q})
		}
	}
	d.Queues = paginate(queues, form)
	return view{Template: "topic", Section: "/topics", Title: phrase("Topic"), Name: name, Live: sampled, Data: d}, err
}
