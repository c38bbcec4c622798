// Command rekindle-init is process 1 of every VM.
package main

import (
	"log"
	"os"

	"github.com/rekindle-vm/rekindle/guest/platform"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("rekindle-init: ")
	if os.Getpid() != 1 {
		log.Fatal("this program runs only as process 1 of a VM")
	}
	if os.Args[len(os.Args)-1] == proto.GVisorFlag {
		log.Print(platform.RunUnderGVisor())
		return
	}
	log.Print(platform.Run())
	log.Fatal(platform.Reboot())
}
