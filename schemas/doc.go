// Package schemas defines what users send to Rekindle and what they get back:
// tasks, sandboxes, events, statuses and the NATS subjects that carry them. It does no I/O.
//
// The JSON Schemas and the OpenAPI description beside it are generated from these types.
package schemas

//go:generate go run ../jobs/api/internal/schemagen
