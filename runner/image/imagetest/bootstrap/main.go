// Command bootstrap installs the Debian image that several packages' tests share, so that none of them has to wait for it.
package main

import (
	"log"

	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

func main() {
	if _, err := imagetest.Bootstrap(imagetest.Standard...); err != nil {
		log.Fatal(err)
	}
}
