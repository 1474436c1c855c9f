package config

import (
	"strings"
	"testing"
)

func TestCopiesThatASendNeeds(t *testing.T) {
	for text, want := range map[string]int{
		"":                                      2,
		"inSyncReplicas=1":                      2,
		"inSyncReplicas=3\ntotalReplicas=3":     3,
		"totalReplicas=5":                       2,
		"minInSyncReplicas=1\ntotalReplicas=1":  1,
		"minInSyncReplicas=0":                   1,
		"minInSyncReplicas=1\ninSyncReplicas=2": 2,
		"minInSyncReplicas=3\ninSyncReplicas=2": 3,
	} {
		c, report, err := loadText("brokerRole=sync_master\n"+text, Sources{})
		if r := c.Replication; err != nil || len(report.Warnings) > 0 || !r.Synchronous || r.MinInSync != want {
			t.Errorf("%q: got %+v, %v, %q; want %d copies", text, r, err, report.Warnings, want)
		}
	}
}

func TestASlaveKeepsTheKeysOfItsPromotion(t *testing.T) {
	c, report, err := loadText("brokerRole=SLAVE\nbrokerId=2\nhaMasterAddress=[::1]:10912\ninSyncReplicas=2\ntotalReplicas=3", Sources{})
	if err != nil || len(report.Warnings) > 0 || c.Identity.ID != 2 || c.Replication.Synchronous || c.Replication.MasterAddress != "[::1]:10912" {
		t.Errorf("got %+v, %v, %q", c, err, report.Warnings)
	}
}

func TestContradictionsStopTheStart(t *testing.T) {
	for text, want := range map[string]string{
		"brokerRole=SLAVE":                        "b.conf:1: brokerRole=SLAVE needs a brokerId above 0",
		"brokerRole=SYNC_MASTER\nbrokerId=1":      "b.conf:2: brokerId=1 is a slave's, but brokerRole is SYNC_MASTER; write brokerId=0",
		"brokerId=1":                              "or brokerRole=SLAVE",
		"brokerRole=SYNC_MASTER\ntotalReplicas=1": "b.conf:2: totalReplicas=1 is below the 2 copies",
		"haListenPort=10911":                      "same as listenPort",
		"listenPort=65535":                        "set haListenPort",
		"haMasterAddress=10.0.0.1":                "allowed: host:port",
		"export brokerRole=SYNC_MASTER":           "holds brokerRole",
		"export brokerPermission=4":               "not at its start",
	} {
		_, _, err := loadText(text, Sources{})
		wantError(t, err, want)
	}
}

func TestKeysWithoutEffectWarn(t *testing.T) {
	for _, setting := range []string{"inSyncReplicas=2", "minInSyncReplicas=2", "totalReplicas=2", "haMasterAddress=m:1"} {
		key, _, _ := strings.Cut(setting, "=")
		_, report, err := loadText(setting, Sources{})
		if err != nil || len(report.Warnings) != 1 || !strings.HasPrefix(report.Warnings[0], "b.conf:1: "+key+" has no effect") {
			t.Errorf("%s: got %q, %v", setting, report.Warnings, err)
		}
	}
}
