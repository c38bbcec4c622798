// Package reference holds the running program to what is published about it: the
// files in schemas, and the examples in the manual's sections on HTTP and NATS.
package reference
