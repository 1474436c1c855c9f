//go:build !linux

package host

import (
	"errors"
	"os"
	"time"
)

func startTimer(time.Duration) (*os.File, time.Time, error) {
	return nil, time.Time{}, errors.ErrUnsupported
}
