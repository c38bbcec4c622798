// Package telemetry tests the traces, metrics, logs and alert rules of real daemons.
package telemetry
