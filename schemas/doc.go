// Package schemas defines what users send to Rekindle and what they get back:
// tasks, events, statuses and the NATS subjects that carry them. It does no I/O.
package schemas
