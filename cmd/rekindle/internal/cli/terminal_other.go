//go:build !unix

package cli

import "os"

// notifyOfResize has no signal to go by here, so a terminal keeps its first size.
func notifyOfResize(chan<- os.Signal) {}
