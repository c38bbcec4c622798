package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const mib = 1 << 20

var (
	noise = rand.NewPCG(1, 1)
	buf   = make([]byte, mib)
)

// write puts bytes that neither repeat nor compress into a file.
func write(name string, offset int64, size int) {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o644)
	check(err)
	for done := 0; done < size; done += len(buf) {
		n := min(size-done, len(buf))
		for i := 0; i < n; i += 8 {
			binary.LittleEndian.PutUint64(buf[i:], noise.Uint64())
		}
		_, err := f.WriteAt(buf[:n], offset+int64(done))
		check(err)
	}
	check(f.Close())
}

func fill(bytes, files int) {
	write("big-1", 0, bytes/2)
	write("big-2", 0, bytes/2)
	for i := range files {
		dir := fmt.Sprint("small-", i/100)
		if i%100 == 0 {
			check(os.Mkdir(dir, 0o750))
		}
		name := fmt.Sprint(dir, "/", i)
		write(name, 0, i*37%2000)
		if i%10 == 0 {
			check(os.Chown(name, i, i+1))
			check(os.Chmod(name, os.FileMode(i/10)&os.ModePerm))
		}
	}
	fillOddly()
}

func fillOddly() {
	for _, name := range []string{"two words", "new\nline", "-rf", "\xff\xfe", "é", "e\u0301", `back\slash`, ".wh.name", strings.Repeat("n", 255)} {
		write(name, 0, 10)
	}
	deep := strings.Repeat("deep/", 100)
	check(os.MkdirAll(deep, 0o711))
	write(deep+"file", 0, 10)
	check(os.Link(deep+"file", "hard-link"))
	check(os.Symlink("/nowhere", "dangling"))
	check(os.Lchown("dangling", 12, 34))
	check(os.Symlink("deep", "folder-link"))
	check(unix.Mkfifo("fifo", 0o600))
	check(os.Mkdir("sticky", 0o777))
	check(unix.Chmod("sticky", 0o1777))

	write("sparse", 5<<30, 8192)
	check(os.Truncate("sparse", 64<<30))

	write("set-id", 0, 10)
	check(os.Chown("set-id", 1000, 4_000_000_000))
	check(unix.Chmod("set-id", 0o6755))
	check(unix.Setxattr("set-id", "user.note", []byte("a\x00b"), 0))
	check(os.Chtimes("set-id", time.Time{}, time.Unix(-1e8, 123456789)))
	check(os.Chtimes("deep", time.Time{}, time.Unix(5e9, 1)))
}

// edit rewrites one of many small files and patches a large one, which leaves
// dead blocks among live ones all over the store.
func edit(seed int) {
	noise.Seed(uint64(seed), 2)
	pick := rand.New(noise)
	name := fmt.Sprint("page-", pick.IntN(100))
	check(os.RemoveAll(name))
	write(name, 0, pick.IntN(64<<10))
	write(fmt.Sprint("table-", pick.IntN(8)), pick.Int64N(4)<<16, 64<<10)
}
