package host

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

func startTimer(period time.Duration) (*os.File, time.Time, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, time.Time{}, os.NewSyscallError("timerfd_create", err)
	}
	timer, every := os.NewFile(uintptr(fd), "timerfd"), unix.NsecToTimespec(period.Nanoseconds())
	began := time.Now()
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Interval: every, Value: every}, nil); err != nil {
		timer.Close()
		return nil, time.Time{}, os.NewSyscallError("timerfd_settime", err)
	}
	return timer, began, nil
}
