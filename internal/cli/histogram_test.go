package cli

import (
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestQuantilesAreWithinAPercentAbove(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		latencies := rapid.SliceOfN(rapid.Int64Range(0, math.MaxInt64), 1, 200).Draw(t, "latencies")
		h := new(histogram)
		for _, n := range latencies {
			h.add(time.Duration(n))
		}
		slices.Sort(latencies)
		for _, share := range []float64{0.5, 0.99, 1} {
			exact := latencies[int(math.Ceil(share*float64(len(latencies))))-1]
			if got := int64(h.quantile(share)); got < exact || got-exact > exact/100 {
				t.Fatalf("the quantile %v is %d; want %d", share, got, exact)
			}
		}
	})
}
