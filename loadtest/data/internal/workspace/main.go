// Command workspace makes, edits and describes files in a guest's working
// folder. It shares no code with the checkpoints that it is there to test, and
// does little work for each byte, since the guest's processor may be emulated.
//
//	workspace fill BYTES FILES  two files that hold BYTES, FILES small ones, and odd ones
//	workspace edit SEED         a few random changes among some files
//	workspace list              all that a checkpoint must keep, a line for each path
package main

import (
	"bufio"
	"log"
	"os"
	"strconv"
)

func main() {
	switch args := os.Args[1:]; {
	case len(args) == 3 && args[0] == "fill":
		fill(number(args[1]), number(args[2]))
	case len(args) == 2 && args[0] == "edit":
		edit(number(args[1]))
	case len(args) == 1 && args[0] == "list":
		out := bufio.NewWriter(os.Stdout)
		list(out)
		check(out.Flush())
	default:
		log.Fatal("usage: workspace fill BYTES FILES | edit SEED | list")
	}
}

func number(text string) int {
	n, err := strconv.Atoi(text)
	check(err)
	return n
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
