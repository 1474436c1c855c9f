package wait

import "golang.org/x/sys/unix"

// YieldCore lets a thread that waits for this core run first, whatever its process.
func YieldCore() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
