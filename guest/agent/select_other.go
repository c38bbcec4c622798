//go:build !amd64

package agent

// sysSelect matches no call, since newer architectures have only pselect6.
const sysSelect = -2
