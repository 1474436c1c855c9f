package report

import (
	"strings"
	"testing"
)

func readings(values ...float64) []Reading {
	all := make([]Reading, len(values))
	for i, v := range values {
		all[i].Value = v
	}
	return all
}

func TestTableRows(t *testing.T) {
	rate := Figure{Title: "Send", Unit: "k/s", Target: Target{Times: 4}}
	delay := Figure{Title: "p99", Unit: "ms", LowerIsBetter: true, Target: Target{Times: 2}}
	memory := Figure{Title: "Idle", Unit: "MiB", LowerIsBetter: true, Target: Target{Under: 40}}
	for name, test := range map[string]struct {
		row  Row
		want string
	}{
		"runs are compared in pairs, not by their medians": {
			Row{rate, readings(100, 200, 300), readings(50, 40, 100)},
			"| Send | 200 k/s | 50.0 k/s | – / – | 0 / 0 | 3.00× (2.00–5.00) | 4× | **missed** |",
		},
		"CPU is a median and refusals are a sum": {
			Row{rate, []Reading{{40, 2, 0}, {40, 3, 0}}, []Reading{{10, 30, 5}, {10, 40, 7}}},
			"| Send | 40.0 k/s | 10.0 k/s | 2.50 / 35.0 | 0 / 12 | 4.00× (4.00–4.00) | 4× | met |",
		},
		"less is better": {
			Row{delay, readings(0.5), readings(2)},
			"| p99 | 0.50 ms | 2.00 ms | – / – | 0 / 0 | 4.00× (4.00–4.00) | 2× | met |",
		},
		"a ratio needs both products": {
			Row{rate, readings(100), nil},
			"| Send | 100 k/s | – | – / – | 0 / – | – | 4× |  |",
		},
		"a limit needs only Apogee, and must not be reached": {
			Row{memory, readings(40), nil},
			"| Idle | 40.0 MiB | – | – / – | 0 / – | – | under 40 MiB | **missed** |",
		},
		"a limit does not judge the peer": {
			Row{memory, nil, readings(890)},
			"| Idle | – | 890 MiB | – / – | – / 0 | – | under 40 MiB |  |",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := strings.Split(Table([]Row{test.row}), "\n")[2]; got != test.want {
				t.Errorf("\n got %s\nwant %s", got, test.want)
			}
		})
	}
}

func TestPercentile(t *testing.T) {
	var values []float64
	for v := 200.0; v >= 1; v-- {
		values = append(values, v)
	}
	for percent, want := range map[float64]float64{0: 1, 50: 100, 99: 198, 99.9: 200, 100: 200} {
		if got := Percentile(values, percent); got != want {
			t.Errorf("Percentile(1..200, %g) = %g, want %g", percent, got, want)
		}
	}
}

func TestAShareIsJudgedByItsPairsOfRuns(t *testing.T) {
	part := Row{Apogee: []Reading{{Value: 9}, {Value: 19}, {Value: 20}}}
	whole := Row{Apogee: []Reading{{Value: 10}, {Value: 20}, {Value: 40}}}
	for floor, want := range map[float64]string{90: "met", 91: "**missed**"} {
		if got := Share(Figure{Unit: "%", Target: Target{AtLeast: floor}}, part, whole).verdict(); got != want {
			t.Errorf("shares of 90, 95 and 50 against %g: got %q, want %q", floor, got, want)
		}
	}
}

func TestAShareInAnotherUnitIsAPlainRatio(t *testing.T) {
	for ceiling, want := range map[float64]string{1.25: "met", 1.2: "**missed**"} {
		f := Figure{Unit: "times", Target: Target{AtMost: ceiling}}
		if got := Share(f, Row{Apogee: readings(5)}, Row{Apogee: readings(4)}).verdict(); got != want {
			t.Errorf("5 over 4 against %g: got %q, want %q", ceiling, got, want)
		}
	}
}
