//go:build faults

package faults

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"
)

// synctest stops its clock while a goroutine waits for a mutex, and the store holds
// some across an fsync, so no fsync could take any time. The runtime's table of the
// waits that let the clock run is therefore extended, for which the linker wants
// -checklinkname=0. That is sound as long as one bubble runs at a time.
var (
	//go:linkname waitReasons runtime.waitReasonStrings
	waitReasons [1]string
	//go:linkname letsClockRun runtime.isIdleInSynctest
	letsClockRun [1]bool
)

func init() {
	const lockWaitsBefore = 32 // both tables are longer
	idle := unsafe.Slice(&letsClockRun[0], lockWaitsBefore)
	for i, reason := range unsafe.Slice(&waitReasons[0], lockWaitsBefore) {
		switch reason {
		case "sync.Mutex.Lock", "sync.RWMutex.RLock", "sync.RWMutex.Lock":
			idle[i] = true
		}
	}
}

// This hangs if a release of Go changes those tables.
func TestTheClockRunsWhileALockIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var plain sync.Mutex
		var shared sync.RWMutex
		for _, pair := range [][2]sync.Locker{{&plain, &plain}, {&shared, shared.RLocker()}, {shared.RLocker(), &shared}} {
			start := time.Now()
			pair[0].Lock()
			time.AfterFunc(time.Hour, pair[0].Unlock)
			pair[1].Lock()
			if waited := time.Since(start); waited != time.Hour {
				t.Errorf("waited %v", waited)
			}
			pair[1].Unlock()
		}
	})
}
