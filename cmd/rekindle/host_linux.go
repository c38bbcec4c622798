package main

import (
	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/cmd/rekindle/internal/daemon"
	"github.com/rekindle-vm/rekindle/cmd/rekindle/internal/demo"
)

func hostCommands() []*cobra.Command {
	return append([]*cobra.Command{demo.Command()}, daemon.Commands()...)
}
