//go:build !linux

package main

import "github.com/spf13/cobra"

// hostCommands is empty: VMs need Linux, so other systems get the client commands alone.
func hostCommands() []*cobra.Command { return nil }
