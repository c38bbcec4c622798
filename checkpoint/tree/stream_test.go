package tree_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rekindle-vm/rekindle/checkpoint/tree"
)

type record struct {
	Entry  *tree.Entry
	Blocks []tree.Block
}

var sample = []record{
	{Entry: &tree.Entry{Path: "/a", Kind: tree.Dir, Mode: 0o1777, Opaque: true, ModTime: time.Unix(-5, 7)}},
	{
		Entry:  &tree.Entry{Path: "/a/\xff\n", Kind: tree.File, UID: 1<<32 - 1, Size: 1 << 40, Xattrs: []tree.Xattr{{Name: "user.x", Value: "\x00"}}},
		Blocks: []tree.Block{{Size: 2, Data: []byte("hi")}, {Offset: 1 << 30, Size: 9, Sum: sha256.Sum256(nil)}},
	},
	{Entry: &tree.Entry{Path: "/a.b", Kind: tree.HardLink, Target: "/a/\xff\n"}},
	{Entry: &tree.Entry{Path: "/c", Kind: tree.CharDevice, Major: 1, Minor: 3}},
	{Entry: &tree.Entry{Path: "/d", Kind: tree.Gone}},
}

func encode(t testing.TB, records ...record) []byte {
	t.Helper()
	var buf bytes.Buffer
	enc := tree.NewEncoder(&buf, tree.Header{})
	for _, r := range records {
		must(t, enc.Entry(r.Entry))
		for _, b := range r.Blocks {
			must(t, enc.Block(b))
		}
	}
	must(t, enc.Close())
	return buf.Bytes()
}

func decode(stream []byte) ([]record, error) {
	dec, err := tree.NewDecoder(bytes.NewReader(stream))
	if err != nil {
		return nil, err
	}
	var records []record
	for e, err := range dec.Entries() {
		if err != nil {
			return nil, err
		}
		r := record{Entry: e}
		for b, err := range dec.Blocks() {
			if err != nil {
				return nil, err
			}
			b.Data = slices.Clone(b.Data)
			r.Blocks = append(r.Blocks, b)
		}
		records = append(records, r)
	}
	return records, nil
}

func TestStreamRoundTrip(t *testing.T) {
	stream := encode(t, sample...)
	got, err := decode(stream)
	must(t, err)
	if diff := cmp.Diff(sample, got); diff != "" {
		t.Error(diff)
	}
	for n := range stream {
		if _, err := decode(stream[:n]); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("cut off after %d bytes: %v", n, err)
		}
	}
}

// raw builds a stream that the Encoder would refuse to write. An int is a
// varint, a string has its length first, and a rune is one byte.
func raw(fields ...any) []byte {
	stream := []byte("RKTREE\x01\x00\x00")
	for _, field := range fields {
		switch v := field.(type) {
		case int:
			stream = binary.AppendUvarint(stream, uint64(v))
		case rune:
			stream = append(stream, byte(v))
		case string:
			stream = append(binary.AppendUvarint(stream, uint64(len(v))), v...)
		}
	}
	return append(stream, 'Z')
}

func TestBadStreams(t *testing.T) {
	entry := func(kind rune, path string, rest ...any) []byte {
		return raw(append([]any{'E', kind, 0, path, 0, 0, 0, 0, 0, 10, 0, 0, ""}, rest...)...)
	}
	file := func(path string) record { return record{Entry: &tree.Entry{Path: path, Kind: tree.File}} }
	big := strings.Repeat("v", 65<<10)
	for _, test := range []struct {
		want   string
		stream []byte
	}{
		{"not a stream", []byte("something else")},
		{"version 2", []byte("RKTREE\x02\x00\x00Z")},
		{"unknown record", raw('?')},
		{"unknown kind", entry('?', "/a", 0)},
		{"not absolute", entry('f', "a", 0)},
		{`invalid name ".."`, entry('f', "/a/../b", 0)},
		{`invalid name ""`, entry('f', "/", 0)},
		{"invalid name", entry('f', "/a\x00", 0)},
		{"invalid name", entry('f', "/"+strings.Repeat("n", 256), 0)},
		{"folders deep", entry('f', strings.Repeat("/a", tree.MaxDepth+1), 0)},
		{"path length", raw('E', 'f', 0, 1<<30)},
		{"invalid size", entry('d', "/a", 0)},
		{"target", entry('h', "/a", 0)},
		{"number of extended attributes", entry('f', "/a", 1<<30)},
		{"length of an extended attribute", entry('f', "/a", 2, "a", big, "b", big)},
		{"block size", entry('f', "/a", 0, 'B', 2, 0, 1<<30)},
		{"block is empty", entry('f', "/a", 0, 'B', 2, 0, "")},
		{"beyond the end", entry('f', "/a", 0, 'B', 2, 9, "xx")},
		{"beyond the end", raw('B', 2, 0, "x")},
		{"overlap", entry('f', "/a", 0, 'B', 2, 0, "xx", 'B', 2, 1, "x")},
		{"out of order", encode(t, file("/a"), file("/a"))},
		{"out of order", encode(t, file("/a.b"), file("/a/b"))},
	} {
		if _, err := decode(test.stream); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.60q: got %v, want %q", test.stream, err, test.want)
		}
	}
}

// FuzzDecoder checks that nothing panics, and that all it accepts can be written again.
func FuzzDecoder(f *testing.F) {
	f.Add(encode(f, sample...))
	f.Fuzz(func(t *testing.T, stream []byte) {
		records, err := decode(stream)
		if err != nil {
			return
		}
		for _, r := range records {
			if slices.ContainsFunc(r.Blocks, func(b tree.Block) bool { return b.Data == nil && b.Sum == tree.Sum{} }) {
				return // no data has that sum, and the Encoder takes it for none
			}
		}
		again, err := decode(encode(t, records...))
		must(t, err)
		if diff := cmp.Diff(records, again); diff != "" {
			t.Error(diff)
		}
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
