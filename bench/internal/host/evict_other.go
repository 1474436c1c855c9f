//go:build !linux

package host

import "errors"

// Evict needs Linux.
func Evict(string) error { return errors.ErrUnsupported }
