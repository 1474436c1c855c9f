// Package api holds what users rely on to the listings in testdata: the exported Go API,
// the commands and their flags, and the config keys. A line is never changed or removed.
// To record an addition, run
//
//	go test ./test/api -record
package api
