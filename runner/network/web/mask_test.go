package web

import (
	"crypto/rand"
	"encoding/base64"
	"strings"
	"testing"
)

func TestEachFormIsMaskedAtAnyOffset(t *testing.T) {
	m := newMask(secrets)
	for _, form := range formsOf(value) {
		for offset := range 20 {
			before, after := strings.Repeat(".", offset), strings.Repeat(".", offset/2)
			if got := m.text(before + form + form + after); got != before+strings.Repeat("*", 2*len(form))+after {
				t.Errorf("%q at %d: got %q", form, offset, got)
			}
		}
	}
}

func BenchmarkMask(b *testing.B) {
	noise := make([]byte, bufferSize/4*3)
	_, _ = rand.Read(noise) // it never fails
	text := base64.StdEncoding.AppendEncode(nil, noise)
	m := newMask(Secrets{{Value: "sk-" + rand.Text() + rand.Text() + rand.Text() + rand.Text()}})
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		m.apply(text)
	}
}
