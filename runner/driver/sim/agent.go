package sim

import (
	"io"
	"sync/atomic"
	"time"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// agent is the simulated guest's init.
type agent struct {
	machine    *Machine
	configurer proto.Configurer
	task       atomic.Pointer[task]
}

// task is what a configured guest knows.
type task struct {
	config proto.Config
	files  *files
}

func (a *agent) handle(request proto.Frame, stream *proto.Stream) error {
	if request.Kind == proto.KindConfigure {
		return a.configurer.Serve(request, stream, a.setUp)
	}
	t := a.task.Load()
	if t == nil {
		return proto.ErrBlank
	}
	switch request.Kind {
	case proto.KindWriteFile:
		return t.writeFile(request, stream)
	case proto.KindRun:
		return t.run(a.machine, request, stream)
	case proto.KindScan:
		return t.files.scan(stream.Writer(proto.KindData))
	case proto.KindLiveScan:
		return proto.ServeLiveScan(request, stream, func(w io.Writer, _ time.Duration) (proto.Scanned, error) {
			return proto.Scanned{Consistent: true}, t.files.scan(w)
		})
	case proto.KindWatch:
		return proto.ServeWatch(request, stream, func(<-chan struct{}) (bool, error) { return t.files.unsaved(), nil })
	case proto.KindCommit:
		t.files.commit()
		return nil
	}
	return request.Unexpected()
}

func (a *agent) setUp(config proto.Config, restore io.Reader) error {
	t := &task{config: config, files: newFiles(config.Persist)}
	if restore != nil {
		if err := t.files.restore(restore); err != nil {
			return err
		}
	}
	a.task.Store(t)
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
