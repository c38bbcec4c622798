// Command rekindle-init is process 1 of every VM. Under another name, the kernel runs it to load a module.
package main

import (
	"log"
	"os"
	"path"

	"github.com/rekindle-vm/rekindle/guest/platform"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("rekindle-init: ")
	if path.Base(os.Args[0]) == platform.ModprobeName {
		if err := platform.Modprobe(path.Dir(os.Args[0]), os.Args[len(os.Args)-1]); err != nil {
			log.Fatal(err)
		}
		return
	}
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
