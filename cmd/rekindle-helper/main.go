// Command rekindle-helper is the `rekindle` that a task finds on its PATH.
package main

import (
	"os"

	"github.com/rekindle-vm/rekindle/guest/helper"
)

func main() {
	os.Exit(helper.Main(helper.Socket, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
