// Package faults is the fault lab. Its tests run a whole cluster in one process, on
// disks and a network in memory and on a virtual clock, break it from a seed, and
// have package history judge what the clients saw:
//
//	go test -tags faults -ldflags=-checklinkname=0 ./test/faults -cpu 1 -seeds 1-2000
//
// A seed fixes the mode and the schedule of faults, but not how goroutines
// interleave, so a failure may need -count to show again. Package live does the
// same to real processes. See docs/reliability.md.
package faults
