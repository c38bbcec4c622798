package sim

import (
	"errors"
	"io"
	"sync/atomic"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// agent is the simulated guest's init.
type agent struct {
	machine *Machine
	task    atomic.Pointer[task]
}

// task is what a configured guest knows.
type task struct {
	config proto.Config
	files  *files
}

func (a *agent) handle(request proto.Frame, stream *proto.Stream) error {
	if request.Kind == proto.KindConfigure {
		return a.configure(request, stream)
	}
	t := a.task.Load()
	if t == nil {
		return errors.New("the guest is not configured")
	}
	switch request.Kind {
	case proto.KindWriteFile:
		return t.writeFile(request, stream)
	case proto.KindRun:
		return t.run(a.machine, request, stream)
	case proto.KindScan:
		return t.files.scan(stream.Writer(proto.KindData))
	case proto.KindCommit:
		t.files.commit()
		return nil
	}
	return request.Unexpected()
}

func (a *agent) configure(request proto.Frame, stream *proto.Stream) error {
	t := new(task)
	if err := request.Decode(&t.config); err != nil {
		return err
	}
	t.files = newFiles(t.config.Persist)
	if t.config.Restore {
		upload := stream.Reader()
		err := t.files.restore(upload)
		// The host hears of the outcome only once it has sent everything.
		if _, rest := io.Copy(io.Discard, upload); err != nil || rest != nil {
			return errors.Join(err, rest)
		}
	}
	if !a.task.CompareAndSwap(nil, t) {
		return errors.New("the guest is already configured")
	}
	return nil
}

// writeFile takes every blob for one file, an archived folder too.
func (t *task) writeFile(request proto.Frame, stream *proto.Stream) error {
	var file proto.File
	if err := request.Decode(&file); err != nil {
		return err
	}
	if file.SkipPersisted && t.files.persisted(file.Path) {
		return nil
	}
	if err := stream.Send(proto.KindReady, nil); err != nil {
		return err
	}
	data, err := io.ReadAll(stream.Reader())
	if err == nil {
		t.files.write(file.Path, data)
	}
	return err
}
