package api

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var record = flag.Bool("record", false, "add what is new to the listings")

// compare holds a listing in testdata against the lines that the product has now.
func compare(t *testing.T, name string, current []string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	listed := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	if gone := without(listed, current); len(gone) > 0 {
		t.Errorf("users rely on these, which were removed or changed; bring them back:\n%s", strings.Join(gone, "\n"))
	}
	switch added := without(current, listed); {
	case len(added) == 0:
	case !*record:
		t.Errorf("these are new, and must be kept for good; if you mean that, run 'go test ./test/api -record':\n%s", strings.Join(added, "\n"))
	default:
		all := slices.Sorted(slices.Values(append(listed, added...)))
		if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}
