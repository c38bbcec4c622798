package agent

import (
	"bytes"
	"io"
	"os"
	"strings"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// maxCertificates bounds what is taken of each file.
const maxCertificates = 4 << 20

// assembleBundle returns the content of a file that is a bundle of certificates.
func assembleBundle(b proto.Bundle, fallback io.Reader) io.Reader {
	system := fallback
	for _, name := range b.System {
		if content := readCertificates(name); len(content) > 0 {
			system = bytes.NewReader(content)
			break
		}
	}
	parts := []io.Reader{bytes.NewReader(b.Authority), strings.NewReader("\n"), system}
	for _, name := range b.Own {
		parts = append(parts, strings.NewReader("\n"), bytes.NewReader(readCertificates(name)))
	}
	return io.MultiReader(parts...)
}

// readCertificates finds none in what is no regular file, or cannot be read. Nor would a program.
func readCertificates(name string) []byte {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	f, err := os.Open(name)
	if err != nil {
		return nil
	}
	defer f.Close() //nolint:errcheck // It is only read.
	content, _ := io.ReadAll(io.LimitReader(f, maxCertificates))
	return content
}
