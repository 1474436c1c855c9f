//go:build compat

package compat

import "testing"

// A difference is a behaviour of stock 5.5.0 that Apogee departs from on
// purpose, with the reason. Scenarios tell the products apart only through these.
type difference string

const (
	stockHasTransactions difference = "stock stores transactional messages; " +
		"Apogee does not implement them yet, and refuses them so that none is delivered uncommitted"
	stockHasTimers difference = "stock honours the TIMER_* properties; " +
		"Apogee does not implement them yet, and refuses them so that none is delivered early"
	stockFailsOnOversizeBatch difference = "stock answers an oversize batch with a system error, which clients retry; " +
		"Apogee calls it an illegal message, as both do for a single one"
	stockTrustsTagHashes difference = "stock filters a push consumer by the tag hashes in its heartbeat, " +
		"which the Go client computes differently outside ASCII, so it gets nothing; Apogee hashes the tags itself"
	stockExitsWith143 difference = "after SIGTERM stock exits with 143, as any JVM does; " +
		"Apogee exits with 0, which service managers read as a clean stop"
	stockSavesOffsetsOnATimer difference = "stock saves offsets, topics and groups apart from its log, " +
		"offsets only every 5 s, so a crash forgets recent commits; Apogee writes them to its log"
)

// applies reports whether the servers under test behave as stock does.
func (d difference) applies(t *testing.T) bool {
	t.Helper()
	if *onStock {
		t.Logf("deliberate difference: %s", d)
	}
	return *onStock
}
