//go:build !linux

package wait

// YieldCore does nothing but on Linux.
func YieldCore() {}
