// Package cli tests the operators' commands with the scripts in testdata. Those in
// alone and shared run against Apogee and, with the compat tag, against Apache RocketMQ.
package cli
