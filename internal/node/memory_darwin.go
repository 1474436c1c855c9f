package node

import "golang.org/x/sys/unix"

func totalMemory() int64 {
	size, _ := unix.SysctlUint64("hw.memsize") // every macOS has it
	return int64(size)
}
