package broker_test

import (
	"strings"
	"testing"

	"github.com/apogee-mq/apogee/internal/wire"
)

func TestSlaveForwardsNoHeaderThatMayOutgrowAFrame(t *testing.T) {
	_, slave := newReplicaSet(t, syncMaster).pair()
	slave.dial().expect(commit(0, fields{"padding": strings.Repeat("x", 3<<20)}), wire.BadParameter, "too large to pass on")
}
