package testbed

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// awaitFrozen waits until every thread of a child has stopped, which on busy cores
// can be well after the signal.
func awaitFrozen(pid int) error {
	for {
		err := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
