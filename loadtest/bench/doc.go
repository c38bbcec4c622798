// Package bench measures Rekindle against baselines in the same run. It holds
// benchmarks alone, so a missed target is reported and fails nothing.
package bench
