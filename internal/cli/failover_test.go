package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/apogee-mq/apogee/admin"
	"github.com/apogee-mq/apogee/apogeetest"
)

func TestPromotionSaysWhatBecomesOfAReplicaThatReturns(t *testing.T) {
	for end, want := range map[int64]string{100: "and then follows", 0: "does not follow until its folder is emptied"} {
		var out strings.Builder
		printPromotion(&out, admin.Promotion{End: end, Absent: []int64{2}})
		if !strings.Contains(out.String(), want) {
			t.Errorf("for a log that ends at %d it says %q", end, out.String())
		}
	}
}

func TestPromoteAsJSON(t *testing.T) {
	cluster := apogeetest.Start(t, apogeetest.Config{Slaves: 2, Failover: true, Topics: map[string]int{"t": 1}})
	t.Setenv("NAMESRV_ADDR", cluster.NameServerAddrs()[0])
	behind := cluster.Broker("broker-a", 0)
	if behind == cluster.Master("broker-a") {
		behind = cluster.Broker("broker-a", 1)
	}
	behind.Kill()
	sortedOutput(t, sendCommand(), "t", "on two replicas only") // it is acknowledged once the third is out of the set
	for i := range 3 {
		cluster.Broker("broker-a", i).Kill()
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_ = behind.Restart(ended) // it cannot serve yet

	var result struct {
		Plan   admin.Promotion
		Master *admin.Master
	}
	promote := func(args ...string) error {
		stdout, _, err := executeAlone(Command(), append([]string{"broker", "promote", "broker-a", "--json"}, args...)...)
		return errors.Join(err, json.Unmarshal([]byte(stdout), &result))
	}
	var err error
	for deadline := time.Now().Add(time.Minute); result.Plan.Address == "" && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		err = promote()
	}
	if result.Plan.Address != behind.Addr() || result.Plan.Group != "broker-a" || result.Master != nil || !strings.Contains(fmt.Sprint(err), "add --force") {
		t.Fatalf("got %+v, %v", result, err)
	}
	if err := promote("--force"); err != nil || result.Master == nil || result.Master.Address != behind.Addr() {
		t.Errorf("got %+v, %v", result, err)
	}
}
