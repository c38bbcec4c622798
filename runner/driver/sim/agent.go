package sim

import (
	"io"
	"sync"
	"time"

	"github.com/rekindle-vm/rekindle/guest/process"
	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/guest/request"
)

// agent is the simulated guest's init.
type agent struct {
	machine *Machine
	// config and files are set when the guest is configured.
	config   proto.Config
	files    *files
	memory   memory
	requests *request.Table
	// restored are the commands of the snapshot that it began with.
	restored map[proto.ProcessID]commandImage
	// guests has each command's *Guest by its id, and held those that a snapshot keeps resting.
	guests sync.Map
	held   []*Guest
}

func (a *agent) handlers(processes *process.Table) proto.Handlers {
	return proto.Handlers{
		proto.KindWriteFiles: proto.HandleWriteFiles(a.persisted, a.writeFile),
		proto.KindRun:        proto.Decode(processes.Run),
		proto.KindAttach:     proto.Decode(processes.Attach),
		proto.KindScan:       proto.HandleScan(func(w io.Writer) error { return a.files.scan(w) }),
		proto.KindLiveScan: proto.HandleLiveScan(func(w io.Writer, _ time.Duration) (proto.Scanned, error) {
			return proto.Scanned{Consistent: true}, a.files.scan(w)
		}),
		proto.KindWatch:   proto.HandleWatch(func(<-chan struct{}) (bool, error) { return a.files.unsaved(), nil }),
		proto.KindAckScan: proto.HandleAckScan(func() { a.files.ackScan() }),
		proto.KindGrant:   proto.HandleGrant(&a.memory),
		proto.KindFreeze:  func(proto.Frame, *proto.Stream) error { return nil },
		proto.KindRefresh: func(proto.Frame, *proto.Stream) error { return nil },

		proto.KindListRequests: proto.Decode(a.requests.ServeList),
		proto.KindReadRequest:  proto.Decode(a.requests.ServeRead),
		proto.KindAnswer:       proto.Decode(a.requests.ServeAnswer),
		proto.KindActivity:     a.activity,
	}
}

func (a *agent) configure(config proto.Config) {
	a.config, a.files = config, newFiles(config.Persist)
	a.requests.Configure(config)
	a.memory.grant, a.memory.final = config.Grant, config.Grant == config.Memory
}

func (a *agent) setUp(config proto.Config, restore io.Reader) error {
	if a.configure(config); restore == nil {
		return nil
	}
	return a.files.restore(restore)
}

func (a *agent) persisted(path string) bool { return a.files.persisted(path) }

func (a *agent) writeFile(file proto.File, content io.Reader) error {
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	return a.files.writeBlob(file.Path, data)
}
