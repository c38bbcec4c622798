package agent

import (
	"errors"
	"io"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// openPipes returns the child's three standard files, or as many as it could open.
func (c *command) openPipes(l launch) (stdio []*os.File, err error) {
	var stdin *os.File
	if l.Stdin {
		stdin, c.file, err = pipe(l)
	} else {
		stdin, err = os.Open(os.DevNull)
	}
	if err != nil {
		return nil, err
	}
	stdio = append(stdio, stdin)
	for _, kind := range []proto.Kind{proto.KindStdout, proto.KindStderr} {
		r, w, err := pipe(l)
		if err != nil {
			return stdio, err
		}
		c.outputs, stdio = append(c.outputs, output{kind: kind, pipe: r}), append(stdio, w)
	}
	return stdio, nil
}

// pipe is the user's, who could not otherwise open it again as /dev/stdout.
func pipe(l launch) (r, w *os.File, err error) {
	if r, w, err = os.Pipe(); err != nil {
		return nil, nil, err
	}
	// gVisor's pipes have no owner to change.
	if err := w.Chown(int(l.account.UID), int(l.account.GID)); err != nil && !errors.Is(err, unix.EPERM) {
		return nil, nil, errors.Join(err, r.Close(), w.Close())
	}
	return r, w, nil
}

// openTerminal is openPipes for a command that has a terminal.
func (c *command) openTerminal(l launch) ([]*os.File, error) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	c.input, c.outputs = input{file: master, terminal: true}, []output{{kind: proto.KindStdout, pipe: master}}
	var number int
	err = control(master, func(fd int) (err error) {
		number, err = unix.IoctlGetInt(fd, unix.TIOCGPTN)
		return errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0), setWindow(fd, *l.Terminal))
	})
	if err != nil {
		return nil, err
	}
	tty, err := os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	return []*os.File{tty, tty, tty}, tty.Chown(int(l.account.UID), -1)
}

func setWindow(fd int, size proto.TerminalSize) error {
	return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
}

// control uses a file's descriptor. File.Fd would end its deadlines.
func control(f *os.File, use func(fd int) error) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	err = conn.Control(func(fd uintptr) { result = use(int(fd)) })
	return errors.Join(err, result)
}

// input is the writing end of a command's stdin. Without a file, every write fails.
type input struct {
	file     *os.File
	terminal bool
}

func (in *input) Write(p []byte) (int, error) { return in.file.Write(p) }

// Close ends the input. A terminal stays open for the output.
func (in *input) Close() error {
	if !in.terminal {
		return in.file.Close()
	}
	const controlD = "\x04"
	_, err := in.file.WriteString(controlD)
	return err
}

func (in *input) Resize(size proto.TerminalSize) {
	if in.terminal {
		warn("resize terminal", control(in.file, func(fd int) error { return setWindow(fd, size) }))
	}
}

// output is the reading end of a command's stdout or stderr.
type output struct {
	kind proto.Kind
	pipe *os.File
}

// terminalBuffer is more than a terminal can hold, which it does not tell in full.
const terminalBuffer = 128 << 10

// forward sends the output until its end, or that which is written by the time of finish.
func (o output) forward(w io.Writer) error {
	_, err := io.Copy(w, o.pipe)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return control(o.pipe, func(fd int) error { return flush(w, fd) })
	}
	if errors.Is(err, unix.EIO) { // how a terminal ends
		return nil
	}
	return err
}

// flush copies what can be read without waiting, but does not keep up with a writer.
func flush(w io.Writer, fd int) error {
	unread, err := unix.IoctlGetInt(fd, unix.TIOCINQ)
	buf := make([]byte, 16<<10)
	for left := max(unread, terminalBuffer); left > 0 && err == nil; {
		n, _ := unix.Read(fd, buf) // Any failure means that there is no more.
		if n <= 0 {
			break
		}
		left -= n
		_, err = w.Write(buf[:n])
	}
	return err
}

// discard reads on, so that a lingering process is not killed for writing.
func (o output) discard() {
	_ = o.pipe.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, o.pipe)
	_ = o.pipe.Close()
}

// finish stops the wait for more output. The pipe itself may never end: a
// process outside the command can hold it open.
func (o output) finish() error { return o.pipe.SetReadDeadline(time.Unix(1, 0)) }
