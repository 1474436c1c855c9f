//go:build compat && slow

package partition

import (
	"testing"

	"github.com/apogee-mq/apogee/test/testbed"
)

func TestRunningClientsLiveThroughThePartition(t *testing.T) {
	t.Parallel()
	s := bestSite(t)
	s.play(t, true, s.java(t, testbed.Stock4, true), s.java(t, testbed.Stock5, true), s.golang(t, true), s.ours(t))
}
