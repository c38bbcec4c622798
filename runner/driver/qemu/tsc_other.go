//go:build !amd64

package qemu

import "time"

// readTSC counts nanoseconds, as QEMU does on hosts without such a counter.
func readTSC() uint64 { return uint64(time.Now().UnixNano()) }
