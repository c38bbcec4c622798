package agent

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// openPipes returns the child's three standard files, or as many as it could open.
func (p *process) openPipes(l launch) (stdio []*os.File, err error) {
	var stdin *os.File
	if l.Stdin {
		p.input = &input{}
		stdin, p.input.file, err = pipe(l)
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
		p.outputs, stdio = append(p.outputs, output{kind: kind, pipe: r}), append(stdio, w)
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
func (p *process) openTerminal(l launch) ([]*os.File, error) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	p.input, p.outputs = &input{file: master, terminal: true}, []output{{kind: proto.KindStdout, pipe: master}}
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

func setWindow(fd int, size proto.Window) error {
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

// input is the writing end of a command's stdin. A nil input drops all it is given.
type input struct {
	file     *os.File
	terminal bool
}

// feed writes each piece and asks for the next. A failed write means that the
// command wants no more, which is its right.
func (in *input) feed(pieces <-chan []byte, stream *proto.Stream) {
	for piece := range pieces {
		if in != nil {
			_, _ = in.file.Write(piece)
		}
		_ = stream.Send(proto.KindReady, nil)
	}
	if in != nil && in.terminal {
		const controlD = "\x04"
		_, _ = in.file.WriteString(controlD)
	} else {
		in.close()
	}
}

func (in *input) resize(frame proto.Frame) error {
	var size proto.Window
	if err := frame.Decode(&size); err != nil || in == nil || !in.terminal {
		return err
	}
	return control(in.file, func(fd int) error { return setWindow(fd, size) })
}

// close can be repeated. For a terminal, it is a hang-up.
func (in *input) close() {
	if in != nil {
		_ = in.file.Close()
	}
}
