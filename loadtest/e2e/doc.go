// Package e2e tests the built program as users run it: real VMs, NATS and Redis.
package e2e
