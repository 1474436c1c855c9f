package main

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"
)

func parse(t *testing.T, args ...string) options {
	t.Helper()
	opts, err := parseOptions(args, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	return opts
}

func TestOptionsPickProductsAndWorkloads(t *testing.T) {
	if all := parse(t); len(all.products) != 2 || len(all.workloads) != len(allWorkloads()) {
		t.Errorf("by default got %v and %d workloads", all.products, len(all.workloads))
	}
	some := parse(t, "-only", "apogee", "crash", "pull")
	if len(some.products) != 1 || some.products[0] != apogee || len(some.workloads) != 2 || some.workloads[1].name != "pull" {
		t.Errorf("got %+v", some)
	}
}

func TestEachNameMeansOneThing(t *testing.T) {
	for _, s := range sets {
		if got := parse(t, s.name).workloads; len(got) != len(s.workloads) {
			t.Errorf("%s picks %d workloads, want %d", s.name, len(got), len(s.workloads))
		}
	}
	seen := map[string]bool{}
	for _, w := range allWorkloads() {
		if got := parse(t, w.name).workloads; seen[w.name] || len(got) != 1 || got[0].name != w.name {
			t.Errorf("%s is the name of something else too", w.name)
		}
		if seen[w.name] = true; w.rival != nil && len(w.figures)%3 != 0 {
			t.Errorf("%s has a rival and %d figures", w.name, len(w.figures))
		}
	}
}

func TestBadOptionsAreExplained(t *testing.T) {
	for args, want := range map[string]string{
		"-only kafka":  "use apogee or stock",
		"pull -runs 1": "put flags first",
		"send":         "send-1x64",
		"-runs 0":      "above zero",
		"-warmup -1s":  "not below it",
	} {
		var output strings.Builder
		if _, err := parseOptions(strings.Fields(args), &output); err == nil || !strings.Contains(output.String(), want) {
			t.Errorf("%s: got %v and %q, want an error and %q", args, err, &output, want)
		}
	}
}

func TestOnlyAJVMGetsTheLongWarmUp(t *testing.T) {
	for _, test := range []struct {
		workload workload
		product  string
		want     time.Duration
	}{
		{send1x64, stock, 20 * time.Second},
		{send1x64, apogee, 2 * time.Second},
		{javaSend, apogee, 20 * time.Second},
		{start, stock, 0},
	} {
		if got := parse(t).warmUp(test.workload, test.product, false); got != test.want {
			t.Errorf("%s on %s warms up for %s, want %s", test.workload.name, test.product, got, test.want)
		}
	}
}

func TestRunsThatWouldFillTheDiskAreRefused(t *testing.T) {
	dir := t.TempDir()
	_, err := makeDataDir(parse(t, "-data", dir, "-duration", "10000h"))
	if err == nil || !strings.Contains(err.Error(), "lower -runs or -duration") {
		t.Errorf("got %v", err)
	}
	if left, err := os.ReadDir(dir); len(left) > 0 || err != nil {
		t.Errorf("left %v behind, %v", left, err)
	}
}
