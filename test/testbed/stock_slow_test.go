//go:build compat && slow

package testbed

import "testing"

func TestStockLifecycle(t *testing.T) {
	product, err := Stock(t.Context(), 512)
	check(t, err)
	testLifecycle(t, product, 143)
}
