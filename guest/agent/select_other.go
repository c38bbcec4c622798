//go:build !amd64

package agent

// These match no call, since newer architectures have only their successors.
const sysSelect, sysPoll, sysEpollWait = -2, -3, -4
