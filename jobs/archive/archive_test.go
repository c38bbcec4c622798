package archive_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rekindle-vm/rekindle/jobs/archive"
)

func read(file []byte) (entries []archive.Entry, _ error) {
	err := archive.Read(io.NewSectionReader(bytes.NewReader(file), 0, int64(len(file))), func(e archive.Entry) error {
		entries = append(entries, e)
		return nil
	})
	return entries, err
}

func TestAnyDamageIsFound(t *testing.T) {
	want := []archive.Entry{{'a', [][]byte{[]byte("name"), {}, bytes.Repeat([]byte{0, 0xff}, 300)}}, {'b', [][]byte{}}}
	var out bytes.Buffer
	w, err := archive.NewWriter(&out)
	for _, e := range want {
		err = errors.Join(err, w.Write(e.Kind, e.Fields...))
	}
	err = errors.Join(err, w.Close())
	file := out.Bytes()
	if got, readErr := read(file); err != nil || readErr != nil || !cmp.Equal(got, want) {
		t.Fatalf("read back %v, with errors %v and %v", got, err, readErr)
	}

	refused := func(how string, at int, file []byte) {
		if _, err := read(file); err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("%s at byte %d: got error %v", how, at, err)
		}
	}
	for i := range file {
		flipped := slices.Clone(file)
		flipped[i] ^= 1 << (i % 8)
		refused("a flipped bit", i, flipped)
		refused("a cut", i, file[:i])
	}
	refused("an addition", len(file), append(file, '\n'))
}
