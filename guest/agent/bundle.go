package agent

import (
	"bytes"
	"io"
	"os"
	"slices"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// maxCertificates bounds what is taken of each file.
const maxCertificates = 4 << 20

// assembleBundle returns the content of a file that is a bundle of certificates.
func assembleBundle(b proto.Bundle, content io.Reader) (io.Reader, error) {
	for _, name := range b.System {
		if system, err := readCertificates(name); err != nil {
			return nil, err
		} else if len(system) > 0 {
			content = bytes.NewReader(slices.Concat(b.Authority, system))
			break
		}
	}
	for _, name := range b.Own {
		own, err := readCertificates(name)
		if err != nil {
			return nil, err
		}
		content = io.MultiReader(content, bytes.NewReader(append([]byte("\n"), own...)))
	}
	return content, nil
}

// readCertificates finds none in what is missing, or is no regular file.
func readCertificates(name string) ([]byte, error) {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return nil, nil
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // It is only read.
	return io.ReadAll(io.LimitReader(f, maxCertificates))
}
