// Package client sends messages to, and reads them from, an Apogee or Apache
// RocketMQ cluster.
//
// A [Producer] sends one message at a time and waits for the broker's answer. A
// [Reader] reads every queue of one topic. Calls that wait take a context, and
// a server's refusal is a [*ServerError].
package client
