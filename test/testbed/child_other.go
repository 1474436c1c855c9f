//go:build !linux

package testbed

import "syscall"

// Only Linux can tie a child's life to its parent's.
func childAttributes() *syscall.SysProcAttr { return nil }

// Elsewhere no call waits for a stop without also collecting an exit.
func awaitFrozen(int) error { return nil }
