// Package partition tests a network partition between name servers, with
// RocketMQ's clients and Apogee's. Segment 1 holds name server A and broker-a,
// segment 2 holds name server B, broker-b and broker-c, and the clients are in
// segment 3, which reaches both.
//
// As root on Linux the segments are network namespaces, cut with nftables.
// Otherwise the cluster runs in process.
//
//	go test -tags compat ./test/partition       # clients that start during the partition
//	go test -tags compat,slow ./test/partition  # also those that live through it, on their real timers
package partition
