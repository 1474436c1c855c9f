package cli

import (
	"testing"
	"time"
)

func TestParseTime(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.FixedZone("", 8*60*60))
	for text, want := range map[string]string{
		"now": "10 04:00:00", "90s": "10 03:58:30", " -2h ": "10 02:00:00", "3d": "07 04:00:00",
		"2026-03-02": "01 16:00:00", "2026-03-01 09:30": "01 01:30:00", "2026-03-01T09:30:15": "01 01:30:15",
		"2026-03-01T09:30:15Z": "01 09:30:15", "2026-03-01T09:30:15-01:00": "01 10:30:15",
		"": "", "-": "", "5": "", "+5m": "", "--5m": "", "d": "", "1.5d": "", "03/01/2026": "", "2026-02-30": "",
	} {
		got := ""
		if at, err := parseTime(text, now); err == nil {
			got = at.UTC().Format("02 15:04:05")
		}
		if got != want {
			t.Errorf("%q is %q; want %q", text, got, want)
		}
	}
}
