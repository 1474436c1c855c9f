package admin_test

import (
	"testing"

	"github.com/apogee-mq/apogee/admin"
	"github.com/apogee-mq/apogee/apogeetest"
)

func TestNoMasterIsChangedWhileASlaveStandsInForAnother(t *testing.T) {
	p := newPatient(t, apogeetest.Config{Masters: 2, Slaves: 1})
	ctx := t.Context()
	p.must(p.CreateGroup(ctx, "billing"))
	p.must(p.nodes.Broker("broker-b", 0).Stop())
	p.awaitFindings("no-master broker-b")

	const refusal = "nothing was changed, since the master of broker-b is down"
	wantFailure(t, p.UpdateTopic(ctx, admin.TopicConfig{Name: "orders", Queues: 5}), refusal)
	wantFailure(t, p.DeleteTopic(ctx, "orders"), refusal)
	wantFailure(t, p.DeleteGroup(ctx, "billing"), refusal)
	if topic, err := p.Topic(ctx, "orders"); err != nil || len(topic.Shares) != 2 || topic.Shares[0].ReadQueues != 2 {
		t.Errorf("got %+v, %v", topic, err)
	}
	p.must(p.UpdateTopic(ctx, admin.TopicConfig{Name: "orders", Queues: 5, Brokers: []string{"broker-a"}}))
}
