package report

import (
	"encoding/xml"
	"slices"
	"testing"
)

func TestMediansCoverWhatEveryRunReached(t *testing.T) {
	got := Medians([][]Reading{readings(1, 30, 7), readings(3, 10), readings(2, 20, 9)})
	if want := []float64{2, 20}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnAxisSpansItsValuesOnALogScale(t *testing.T) {
	if got, want := newAxis(2.5, 180, 1, 2, 5).marks, []float64{2, 5, 10, 20, 50, 100, 200}; !slices.Equal(got, want) {
		t.Errorf("got marks %v, want %v", got, want)
	}
	if got := (axis{marks: []float64{1, 100}, from: 300, to: 100}).at(10); got < 199.9 || got > 200.1 {
		t.Errorf("10 is at %g, want half way", got)
	}
}

func TestAPlotHasEachCurveInBothPanels(t *testing.T) {
	var svg struct {
		Title string     `xml:"title"`
		Texts []string   `xml:"text"`
		Lines []struct{} `xml:"polyline"`
		Dots  []struct{} `xml:"g>circle"`
	}
	curves := []Curve{{"a<b", []Point{{2, 0.1, 0.3}, {90, 1, 40}}}, {"c", []Point{{2, 1, 1}}}}
	if err := xml.Unmarshal(Plot("x & y", curves), &svg); err != nil {
		t.Fatal(err)
	}
	if svg.Title != "x & y" || !slices.Contains(svg.Texts, "a<b") || len(svg.Lines) != 4 || len(svg.Dots) != 6 {
		t.Errorf("got %+v", svg)
	}
}
