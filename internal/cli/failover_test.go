package cli

import (
	"strings"
	"testing"

	"github.com/apogee-mq/apogee/admin"
)

func TestPromotionSaysWhatBecomesOfAReplicaThatReturns(t *testing.T) {
	for end, want := range map[int64]string{100: "and then follows", 0: "does not follow until its folder is emptied"} {
		var out strings.Builder
		printPromotion(&out, admin.Promotion{End: end, Absent: []int64{2}})
		if !strings.Contains(out.String(), want) {
			t.Errorf("for a log that ends at %d it says %q", end, out.String())
		}
	}
}
