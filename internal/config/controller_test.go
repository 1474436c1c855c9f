package config

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

func loadNameServerText(text string) (NameServer, Report, error) {
	file, err := parseFile("n.conf", []byte(text))
	if err != nil {
		return NameServer{}, Report{}, err
	}
	return loadNameServer(file, Sources{})
}

func TestVotersOnOneMachineKeepApart(t *testing.T) {
	t.Setenv("HOME", "/home/mq")
	const shared = "enableControllerInNamesrv = true\ncontrollerDLegerGroup = east\ncontrollerDLegerPeers = a-ns-1.mq:7001; b-[::1]:7002;c-10.0.0.3:7003;\n"
	peers := map[string]string{"a": "ns-1.mq:7001", "b": "[::1]:7002", "c": "10.0.0.3:7003"}
	for self, port := range map[string]int{"a": 7001, "b": 7002} {
		c, report, err := loadNameServerText(shared + "controllerDLegerSelfId = " + self)
		want := Controller{"east", self, peers, port, "/home/mq/DLedgerController/voter-" + self}
		if err != nil || len(report.Warnings) > 0 || !reflect.DeepEqual(c.Controller, want) {
			t.Errorf("got %+v, %v, %q; want %+v", c.Controller, err, report.Warnings, want)
		}
	}
}

func TestAControllerThatCannotWorkStopsTheStart(t *testing.T) {
	const peers, self = "controllerDLegerPeers=", "\ncontrollerDLegerSelfId="
	for text, want := range map[string]string{
		"":                                "n.conf:1: the controller needs its voters",
		peers + "h:1":                     "see item 1",
		peers + "a-h:1;b-h:2":             "has 2 voters",
		peers + "a-h:1;b-h:2;a-h:3":       "repeats an id or an address in item 3",
		peers + "a-h:1;b-h:1;c-h:3":       "in item 2",
		peers + "a-h:1;b-h:2;c-h:3":       "set controllerDLegerSelfId to one of a, b, c",
		peers + "a-h:1" + self + "b":      "n.conf:3: controllerDLegerSelfId=b is not in",
		peers + "a-h:1" + self + "../a":   "is not allowed",
		peers + "a-h:9876" + self + "a":   "a port of its own",
		"enableElectUncleanMaster = true": "apogee broker promote --force",
	} {
		_, _, err := loadNameServerText("enableControllerInNamesrv=true\n" + text)
		wantError(t, err, want)
	}
}

func TestVotersWithoutTheSwitchWarn(t *testing.T) {
	c, report, err := loadNameServerText("controllerDLegerPeers=a-h:1\ncontrollerDLegerSelfId=a")
	if err != nil || c.Controller.Self != "" || len(report.Warnings) != 1 || !strings.Contains(report.Warnings[0], "enableControllerInNamesrv=true") {
		t.Errorf("got %+v, %v, %q", c.Controller, err, report.Warnings)
	}
}

const controlled = "enableControllerMode=true\ncontrollerAddr=c1:9878;c2:9878\n"

func TestRolesUnderTheController(t *testing.T) {
	for text, want := range map[string]struct {
		id          int64
		synchronous bool
	}{
		"": {NoID, true},
		"brokerId=-1\nbrokerRole=SLAVE\nallAckInSyncStateSet=true": {NoID, true},
		"brokerId=0\nbrokerRole=SYNC_MASTER":                       {0, true},
		"brokerId=2\nbrokerRole=SLAVE":                             {2, true},
		"brokerId=2\nbrokerRole=ASYNC_MASTER":                      {2, false},
	} {
		c, report, err := loadText(controlled+text, Sources{})
		r := c.Replication
		if err != nil || len(report.Warnings) > 0 || c.Identity.ID != want.id || r.Synchronous != want.synchronous ||
			r.MinInSync != 2 || !slices.Equal(r.Controllers, []string{"c1:9878", "c2:9878"}) {
			t.Errorf("%q: got id %d, %+v, %v, %q", text, c.Identity.ID, r, err, report.Warnings)
		}
		if shown := effective(report, "brokerRole").Value; (shown == asyncMaster) == want.synchronous {
			t.Errorf("%q: the report shows %s", text, shown)
		}
	}
}

func TestFailoverThatWouldNotHappen(t *testing.T) {
	for text, want := range map[string]string{
		"enableControllerMode=true": "needs controllerAddr",
		"brokerId=-1":               "write enableControllerMode=true",
		controlled + "brokerRole=ASYNC_MASTER\nallAckInSyncStateSet=true": "remove one of them",
		"enableDLegerCommitLog=true":                                      "use enableControllerMode",
	} {
		_, _, err := loadText(text, Sources{})
		wantError(t, err, want)
	}
	c, report, err := loadText("controllerAddr=c:1", Sources{})
	if err != nil || c.Replication.Controllers != nil || !strings.Contains(strings.Join(report.Warnings, ""), "no automatic failover") {
		t.Errorf("got %+v, %v, %q", c.Replication, err, report.Warnings)
	}
	_, report, err = loadText(controlled+"totalReplicas=2", Sources{})
	if err != nil || !strings.Contains(strings.Join(report.Warnings, ""), "stops writing when one broker is lost") {
		t.Errorf("got %v, %q", err, report.Warnings)
	}
}
