// Package client holds the Go client's suite. Each scenario runs on Apogee, in process.
// With the compat tag it runs on Apache RocketMQ's servers too, and beside its clients:
//
//	go test -tags compat ./test/client
package client
