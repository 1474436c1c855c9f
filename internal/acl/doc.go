// Package acl decides who may do what: RocketMQ's request signatures, accounts and
// their rules, and what each request needs. It knows neither sockets nor the log.
package acl
