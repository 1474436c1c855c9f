package selector

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestHashTagIsJavasHashCode(t *testing.T) {
	for tag, want := range map[string]int32{"": 0, "TagA": 2598919, "中": 0x4E2D, "😀": 0xD83D*31 + 0xDE00, "polygenelubricants": -1 << 31} {
		if got := int32(HashTag([]byte(tag))); got != want {
			t.Errorf("the hash of %q is %d, want %d", tag, got, want)
		}
	}
}

func TestOnlyAWholeStarOrNothingMatchesAll(t *testing.T) {
	for expression, want := range map[string]bool{"": true, "*": true, " * ": false, "a || *": false, " ": false} {
		if got := ParseTags(expression).Match(HashTag([]byte("other"))); got != want {
			t.Errorf("%q matches another tag: %t, want %t", expression, got, want)
		}
	}
}

func TestExpressionMatchesExactlyItsTags(t *testing.T) {
	tag := rapid.StringMatching(`[a-e]{1,2}`) // no two of these share a hash
	rapid.Check(t, func(t *rapid.T) {
		tags, probe := rapid.SliceOfN(tag, 1, 12).Draw(t, "tags"), tag.Draw(t, "probe")
		expression := strings.Join(tags, rapid.SampledFrom([]string{"||", " || ", "\t||\n", "|| ||"}).Draw(t, "separator"))
		if got, want := ParseTags(expression).Match(HashTag([]byte(probe))), slices.Contains(tags, probe); got != want {
			t.Fatalf("%q matches %q: %t, want %t", expression, probe, got, want)
		}
	})
}
