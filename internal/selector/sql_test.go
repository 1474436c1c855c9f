package selector

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/apogee-mq/apogee/internal/message"
)

// properties turns "a=1;b=2" into the wire form.
func properties(pairs string) message.Properties {
	return message.Properties(strings.NewReplacer("=", "\x01", ";", "\x02").Replace(pairs))
}

type failer interface {
	Fatalf(format string, args ...any)
}

func mustParse(t failer, expression string) *SQL {
	s, err := ParseSQL(expression)
	if err != nil {
		t.Fatalf("%.200q: %v", expression, err)
	}
	return s
}

// outcome tells false, null and failed apart by what surrounding operators make of them.
func outcome(t failer, expression string, p message.Properties) string {
	switch {
	case mustParse(t, expression).Match(p):
		return "true"
	case mustParse(t, "NOT ("+expression+")").Match(p):
		return "false"
	case mustParse(t, "("+expression+") OR TRUE").Match(p):
		return "null"
	}
	return "failed"
}

func TestSQLOutcomes(t *testing.T) {
	p := properties("n=5;f=1.5;s=abc;yes=TRue;big=3000000000;q=it's;$_1=中文;empty=;twice=1;twice=2;twice=")
	for want, expressions := range map[string][]string{
		"true": {
			"TRUE", "n = 5", "5 = n", "n = '5'", "n <> 6", "n > 4", "n >= 5", "n < 10", "n <= 5", "n > f",
			"n = 5L", "n > 0l", "n = 5.", "n = .5e1", "n = 50E-1", "n = 05.0", "n > -1", "n = - -5", "n = --5", "n = +5",
			"f = 1.50", "big > 2147483648", "big > 1.0", "n < 9223372036854775807", "1 = 1.0", "'5' = 5",
			"n BETWEEN 5 AND 5", "n between f and 5.5", "n NOT BETWEEN 6 AND 7", "n NOT BETWEEN 9 AND 1",
			"s IN ('x', 'abc')", "(s) NOT IN ('ABC')", "q = 'it''s'", "$_1 = '中文'",
			"s CONTAINS 'b'", "s STARTSWITH 'ab'", "s ENDSWITH 'bc'",
			"s NOT CONTAINS 'x'", "s NOT STARTSWITH 'bc'", "s NOT ENDSWITH 'ab'",
			"none IS NULL", "N IS NULL", "empty IS NULL", "n IS NOT NULL", "NULL IS NULL", "-n IS NULL", "twice = 2",
			"none = other", "5 <> none", "yes = TRUE", "s = FALSE", "n > 1 = TRUE", "NOT yes",
			"TRUE OR FALSE AND FALSE", "NULL OR TRUE", "TRUE OR s > 1",
			"n /* * / **/ = -- five\r5", "\tn\f=\n5",
		},
		"false": {
			"FALSE", "yes", "n = '05'", "n > 5", "n < 5", "n >= 6", "n <= 4", "5 = none", "1 = TRUE", "s = TRUE",
			"NOT n = 6", "n BETWEEN 6 AND 7", "n BETWEEN 1 AND 4", "n BETWEEN none AND 4", "n BETWEEN 6 AND s",
			"n BETWEEN -1 AND -9", "n IN ('05')", "s STARTSWITH 'b'", "s ENDSWITH 'b'", "s NOT CONTAINS 'b'",
			"s CONTAINS ''", "s NOT CONTAINS ''", "(s > 1) CONTAINS ''", "none NOT CONTAINS 'x'", "5 NOT CONTAINS 'x'",
			"NULL AND FALSE", "FALSE AND s > 1", "(TRUE OR FALSE) AND FALSE",
		},
		"null": {
			"NULL", "none", "none = 5", "none <> 5", "none > 5", "5 > none", "empty = ''", "-n = -5",
			"none IN ('x')", "none NOT IN ('x')", "none BETWEEN 1 AND 2", "n BETWEEN none AND 6", "n NOT BETWEEN 1 AND none",
			"NULL AND TRUE", "FALSE OR NULL",
		},
		"failed": {
			"s = 1", "s <> 1", "s > 1", "1.0 < s", "s > n", "f > 1", "big > 1", "big > 1L", "TRUE = yes",
			"s > 1 OR TRUE", "NULL AND s > 1", "s > 1 IS NULL", "none = (s > 1)", "n BETWEEN s AND 1", "n BETWEEN 1 AND s",
		},
	} {
		for _, expression := range expressions {
			if got := outcome(t, expression, p); got != want {
				t.Errorf("%q is %s, want %s", expression, got, want)
			}
		}
	}
}

func TestSQLReadsNumbersAsJavaDoes(t *testing.T) {
	for _, c := range []struct {
		expression, want string
		values           []string
	}{
		{"a = 12", "true", []string{"+12", "0012", "١٢", "１２"}},
		{"a = 12", "failed", []string{" 12", "12.0", "12L", "1_2", "0xC", "-", "+-12", "2147483648", "-2147483649", "𝟏"}},
		{"a < 12", "true", []string{"-2147483648"}},
		{"a < -9223372036854775807", "true", []string{"-9223372036854775808"}},
		{"a < 3000000000", "failed", []string{"9223372036854775808", "-9223372036854775809", "92233720368547758070"}},
		{"a = 1.5", "true", []string{" 1.5\n", "+1.5f", "1.5D", ".15e1", "0x1.8p0"}},
		{"a = 1.5", "failed", []string{" ", ".", "1.5dd", "1e", "0x1f", "0x1_8p0", "inf", "nan", "NaNd", "١.٥"}},
		{"a > 1e308", "true", []string{"Infinity", "1e999", "NaN", "-NaN"}},
		{"a < -1.0", "true", []string{"-Infinity", "-2"}},
		{"a < zero", "true", []string{"-0"}},
	} {
		for _, v := range c.values {
			if got := outcome(t, c.expression, properties("zero=0;a="+v)); got != c.want {
				t.Errorf("%q is %s for %q, want %s", c.expression, got, v, c.want)
			}
		}
	}
}

func TestSQLMayEndInAComment(t *testing.T) {
	if !mustParse(t, "a = 1 -- it's one").Match(properties("a=1")) {
		t.Error("the comment changed the result")
	}
}

func TestBadSQLIsRefusedWithItsPosition(t *testing.T) {
	for expression, want := range map[string]string{
		"":                        "1: expected a property name, a literal or (, found the end",
		"a = '中文' AND":            "13: expected a property name",
		"in = 1":                  `1: expected a property name, a literal or (, found "in"`,
		"a != 1":                  "3: expected a name, a number",
		`a = "x"`:                 "5: expected a name, a number, a string in single quotes",
		"a.b = 1":                 "2: expected a name",
		"a = 'x''":                "5: expected a ' to close",
		"a = 1 /*/":               "7: expected a */",
		"(a = 1":                  "7: expected ), found the end",
		"a = 1)":                  "6: expected a comparison, AND, OR or the end",
		"a LIKE 'x%'":             `3: expected a comparison, AND, OR or the end, found "LIKE"`,
		"a - 1 > 2":               "3: expected a comparison",
		"a = 0x1":                 "6: expected a comparison",
		"a = 010":                 "5: expected an integer without leading zeros",
		"a > 9223372036854775808": "5: expected an integer below 2^63",
		"a > 0.0":                 "5: expected 0 or a decimal",
		"a > 1e999":               "5: expected 0 or a decimal",
		"5":                       "1: expected a condition",
		"a AND 'x'":               "7: expected a condition",
		"-a OR b":                 "1: expected a condition",
		"NOT 1 = 1":               "5: expected a condition",
		"a > 'x'":                 "5: expected a number or a property name",
		"NOT a > 1":               "1: expected a number or a property name",
		"1 < a < 3":               "1: expected a number or a property name",
		"a = NULL":                "5: expected a value to compare with",
		"NULL <> a":               "1: expected a value to compare with",
		"TRUE = 1":                "8: expected TRUE or FALSE",
		"a IS 1":                  "6: expected NULL",
		"a NOT NULL":              "7: expected BETWEEN, IN",
		"a BETWEEN 1 OR 2":        "13: expected AND",
		"a BETWEEN 2 AND 1.5":     "17: expected an upper bound",
		"a BETWEEN NULL AND 1":    "11: expected a number",
		"a IN ()":                 "7: expected a quoted string",
		"a IN ('x', 1)":           "12: expected a quoted string",
		"a IN ('x' 'y')":          "11: expected a comma or )",
		"'x' IN ('x')":            "1: expected a property name before IN",
		"a CONTAINS b":            "12: expected a quoted string",
	} {
		if _, err := ParseSQL(expression); err == nil || !strings.Contains(err.Error(), "at position "+want) {
			t.Errorf("%q: got %v, want position %s", expression, err, want)
		}
	}
}

func TestSQLNestingIsLimited(t *testing.T) {
	for _, around := range [][2]string{{"(", ")"}, {"NOT ", ""}, {"(", " OR a)"}, {"", " IS NULL"}, {"", " CONTAINS 'x'"}} {
		nest := func(n int) string { return strings.Repeat(around[0], n) + "TRUE" + strings.Repeat(around[1], n) }
		mustParse(t, nest(maxSQLDepth-1))
		if _, err := ParseSQL(nest(maxSQLDepth + 1)); err == nil || !strings.Contains(err.Error(), "nested too deeply") {
			t.Errorf("nesting %q: got %v", around, err)
		}
	}
}

func TestSQLSizeIsLimited(t *testing.T) {
	longest := "TRUE" + strings.Repeat(" ", maxSQLSize-4)
	mustParse(t, longest)
	if _, err := ParseSQL(longest + " "); err == nil || !strings.Contains(err.Error(), "at most 65536") {
		t.Errorf("got %v", err)
	}
}

func TestLongFlatSQL(t *testing.T) {
	var or, and, in strings.Builder
	for i := range 3000 {
		fmt.Fprintf(&or, "p%d = 1 OR ", i)
		fmt.Fprintf(&and, "a <> %d AND ", i)
		fmt.Fprintf(&in, "'%d', ", i)
	}
	for _, expression := range []string{or.String() + "a = -1", and.String() + "a = -1", "a IN (" + in.String() + "'-1')"} {
		if s := mustParse(t, expression); !s.Match(properties("a=-1")) || s.Match(properties("a=-2")) {
			t.Errorf("%.30q... ignores its last part", expression)
		}
	}
}

func TestSQLMatchDoesNotAllocate(t *testing.T) {
	s := mustParse(t, "TAGS IN ('a', 'b') AND n BETWEEN 1 AND 9 AND f > 1.25 AND s CONTAINS 'b' AND yes = TRUE AND none IS NULL")
	p := properties("UNIQ_KEY=7F00000100002A9F0000000000000001;TAGS=b;n=5;f=1.5;s=abc;yes=true")
	allocations := testing.AllocsPerRun(100, func() {
		if !s.Match(p) {
			t.Fatal("no match")
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations a match", allocations)
	}
}

func TestSQLMatchesConcurrently(t *testing.T) {
	s := mustParse(t, "'1' = 1 AND '1' = 1.0 AND n < 4")
	var matchers sync.WaitGroup
	for n := range 8 {
		matchers.Go(func() {
			p := properties("n=" + strconv.Itoa(n))
			for range 100 {
				if got := s.Match(p); got != (n < 4) {
					t.Errorf("n=%d matches: %t", n, got)
				}
			}
		})
	}
	matchers.Wait()
}
