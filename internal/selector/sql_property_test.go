package selector

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/apogee-mq/apogee/internal/message"
	"pgregory.net/rapid"
)

// In this order AND is the minimum, OR the maximum and NOT the mirror image.
var truths = []string{"false", "null", "true"}

// drawCondition returns a condition on a property a of the given value, and its index in truths.
func drawCondition(t *rapid.T, a, depth int) (expression string, truth int) {
	if depth == 0 {
		x, y := rapid.IntRange(-3, 3).Draw(t, "x"), rapid.IntRange(3, 5).Draw(t, "y")
		tests := []struct {
			text  string
			holds bool
		}{
			{fmt.Sprint("= ", x), a == x}, {fmt.Sprint("<> ", x), a != x},
			{fmt.Sprint("< ", x), a < x}, {fmt.Sprint("<= ", x), a <= x},
			{fmt.Sprint("> ", x), a > x}, {fmt.Sprint(">= ", x), a >= x},
			{fmt.Sprintf("BETWEEN %d AND %d", x, y), x <= a && a <= y},
			{fmt.Sprintf("NOT IN ('%d', '%d')", x, y), a != x && a != y},
		}
		switch test := rapid.SampledFrom(tests).Draw(t, "test"); {
		case rapid.IntRange(0, 3).Draw(t, "missing") == 3:
			return "missing " + test.text, 1
		case test.holds:
			return "a " + test.text, 2
		default:
			return "a " + test.text, 0
		}
	}
	left, l := drawCondition(t, a, rapid.IntRange(0, depth-1).Draw(t, "left"))
	right, r := drawCondition(t, a, depth-1)
	switch rapid.IntRange(0, 2).Draw(t, "operator") {
	case 0:
		return "(" + left + ") AND (" + right + ")", min(l, r)
	case 1:
		return left + " OR " + right, max(l, r)
	default:
		return "NOT (" + right + ")", 2 - r
	}
}

func TestSQLFollowsThreeValuedLogic(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := rapid.IntRange(-4, 6).Draw(t, "a")
		expression, want := drawCondition(t, a, rapid.IntRange(0, 5).Draw(t, "depth"))
		if got := outcome(t, expression, properties("a="+strconv.Itoa(a))); got != truths[want] {
			t.Fatalf("%q is %s for %d, want %s", expression, got, a, truths[want])
		}
	})
}

func TestAnyValueCanBeQuoted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := rapid.StringMatching(`('|--|/\*|\*/|\\|\n|[^\x02])+`).Draw(t, "value")
		s := mustParse(t, "a = '"+strings.ReplaceAll(v, "'", "''")+"'")
		if !s.Match(message.Properties("a\x01"+v)) || s.Match(message.Properties("a\x01'"+v)) {
			t.Fatalf("%q does not match itself alone", v)
		}
	})
}

func FuzzSQL(f *testing.F) {
	f.Add("a BETWEEN -1 AND 2.5e0 AND NOT (b IN ('x', 'it''s') OR c IS NOT NULL)", []byte("a\x011\x02b\x01y"))
	f.Add("a NOT STARTSWITH '中' /* c */ <> TRUE -- c\n OR a > b", []byte("a\x010x1p3\x02b\x01NaN\x02"))
	f.Add("(a = 5L", []byte("\x01\x02"))
	f.Fuzz(func(t *testing.T, expression string, p []byte) {
		if len(expression) > maxSQLSize {
			return
		}
		s, err := ParseSQL(expression)
		if err != nil {
			var position int
			_, unreadable := fmt.Sscanf(err.Error(), "bad SQL92 expression at position %d:", &position)
			if unreadable != nil || position < 1 || position > utf8.RuneCountInString(expression)+1 {
				t.Fatalf("%q: no position within it in %q", expression, err)
			}
			return
		}
		matched := s.Match(p)
		// Wrapping can pass a limit, or complete a comment.
		if len(expression) < maxSQLDepth/2 && !strings.Contains(expression, "--") {
			if mustParse(t, "NOT (NOT ("+expression+"))").Match(p) != matched {
				t.Fatalf("%q differs from its double negation for %q", expression, p)
			}
		}
	})
}
