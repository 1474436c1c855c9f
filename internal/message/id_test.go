package message

import (
	"net/netip"
	"testing"
	"time"
)

func TestOffsetIDs(t *testing.T) {
	for host, want := range map[string]string{
		"10.0.0.2:10911":  "0A00000200002A9F00000000000000FF",
		"[fe80::1]:10911": "FE80000000000000000000000000000100002A9F00000000000000FF",
	} {
		if got := string(AppendOffsetID(nil, netip.MustParseAddrPort(host), 255)); got != want {
			t.Errorf("%s: got %s; want %s", host, got, want)
		}
	}
}

func TestUniqueKeysDifferAndHoldTheTime(t *testing.T) {
	now := time.Date(2025, time.March, 1, 0, 0, 1, 0, time.FixedZone("", 8*3600))
	seen := map[string]bool{}
	for range 1 << 16 {
		key := string(AppendUniqueKey(nil, now))
		if len(key) != 32 || key[20:28] != "000003E8" || seen[key] {
			t.Fatalf("key %d is %s", len(seen), key)
		}
		seen[key] = true
	}
}
