package qemu

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/rekindle-vm/rekindle/runner/driver"
)

func TestLinkKeepsFramesApart(t *testing.T) {
	l := newLink(new(bytes.Buffer))
	for _, frame := range []string{"first", "too long for the buffer", "last"} {
		if err := l.WriteFrame([]byte(frame)); err != nil {
			t.Fatal(err)
		}
	}
	if err := l.WriteFrame(make([]byte, driver.MaxFrame+1)); err == nil {
		t.Error("an oversized frame was written")
	}
	buf := make([]byte, 8)
	for _, want := range []string{"first", "last"} {
		if n, err := l.ReadFrame(buf); err != nil || string(buf[:n]) != want {
			t.Errorf("read %q, %v; want %q", buf[:n], err, want)
		}
	}
	if _, err := l.ReadFrame(buf); !errors.Is(err, io.EOF) {
		t.Errorf("at the end: %v", err)
	}
}
