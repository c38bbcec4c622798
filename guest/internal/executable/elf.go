package executable

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"runtime"
)

// Two fields are all that is needed of an ELF file, and debug/elf would bring
// DWARF and two decompressors into the memory of every VM.

const (
	nativeMachine = runtime.GOARCH
	elfHeaderSize = 64
)

func isELF(head []byte) bool {
	return len(head) >= elfHeaderSize && bytes.HasPrefix(head, []byte("\x7fELF"))
}

// elfMachine names an ELF file's architecture as image platforms do.
func elfMachine(head []byte) string {
	if !isELF(head) {
		return ""
	}
	machine := binary.LittleEndian.Uint16(head[18:])
	if bigEndian := head[5] == 2; bigEndian {
		machine = binary.BigEndian.Uint16(head[18:])
	}
	names := map[uint16]string{3: "386", 21: "ppc64", 22: "s390x", 40: "arm", 62: "amd64", 183: "arm64", 243: "riscv64"}
	if name, ok := names[machine]; ok {
		return name
	}
	return fmt.Sprintf("ELF machine %d", machine)
}

// elfLoader returns the dynamic loader that a 64-bit little-endian file asks for.
func elfLoader(head []byte) string {
	const segmentSize, interpreter = 56, 3
	if !isELF(head) || head[4] != 2 {
		return ""
	}
	le := binary.LittleEndian
	from := func(offset uint64) []byte { return head[min(offset, uint64(len(head))):] }
	segments := from(le.Uint64(head[32:]))
	for n := le.Uint16(head[56:]); n > 0 && len(segments) >= segmentSize; n-- {
		if le.Uint32(segments) == interpreter {
			name, _, _ := bytes.Cut(from(le.Uint64(segments[8:])), []byte{0})
			return string(name)
		}
		segments = segments[segmentSize:]
	}
	return ""
}
