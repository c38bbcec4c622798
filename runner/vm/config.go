package vm

import (
	"cmp"
	"context"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/sys/signal"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/driver"
	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
	"github.com/rekindle-vm/rekindle/runner/network"
)

// Config describes a VM.
type Config struct {
	Hostname string
	// RootDisk is the image as an ext4 file, and Image its configuration.
	RootDisk string
	Image    v1.Config
	VCPUs    int
	// Memory is the most that the commands may ever use, and Disk what they may write, in bytes.
	Memory, Disk int64
	// Grant is how much of Memory they may use at first. Zero is all.
	Grant int64
	// Persist lists the folders that Changes covers. Empty means all.
	Persist []string
	Network network.Config
	// ScratchDir takes the output of background processes.
	ScratchDir string

	// User, Workdir and Env take precedence over the image's.
	User, Workdir string
	Env           map[string]string
	// Mask hides secrets in the output of every command, and from edits.
	Mask secrets.Mask

	// Restore writes the files of a checkpoint, as a stream of package tree. It is nil on a first start.
	Restore func(context.Context, io.Writer) error
	Files   []InitialFile
	// SkipPersisted writes only the Files that checkpoints do not cover, so that
	// a resumed task finds the others as it left them.
	SkipPersisted bool

	// Input is any JSON.
	Input []byte
	// State is what the program passed to its last checkpoint, which may be empty. It is nil if there was none.
	State []byte
	// ServesRequests says that the caller answers the VM's Requests. Taken is theirs, as of that checkpoint.
	ServesRequests bool
	Taken          map[string]int
}

// InitialFile is a file that a VM starts with.
type InitialFile struct {
	// Path is absolute, or relative to the working folder.
	Path string
	// Open is given a context that ends if the content is no longer wanted.
	Open func(context.Context) (io.ReadCloser, error)
	// Blob says that the content may be an archive: an uploaded folder, or another task's files.
	Blob bool
}

// Command is a process to run in a VM.
type Command struct {
	// A nil Entrypoint or Args is the image's, and an empty one clears it.
	// Giving an Entrypoint also drops the image's command.
	Entrypoint, Args []string
	// OOMGroup makes the kill of any process for memory end the whole command.
	OOMGroup bool
	// Stdout and Stderr are written by one goroutine. A slow writer slows the
	// command. A nil or failing one loses the output, and the command goes on.
	Stdout, Stderr io.Writer
	Hooks          Hooks

	// User, Workdir and Env take precedence over the VM's.
	User, Workdir string
	Env           map[string]string
	// Stdin is what it reads first. Its input ends after that, unless OpenStdin keeps it open
	// for [Process.Write]. A Terminal does so too, and sends all output to Stdout.
	Stdin     []byte
	OpenStdin bool
	Terminal  *proto.TerminalSize
	// Linger lets the processes that the main one leaves behind live on,
	// unless it was sent SIGKILL. What they print from then on is lost.
	Linger bool
	// Timeout is when the command is killed. Zero is never.
	Timeout time.Duration
	// Label is the caller's own, and stays with a [Background] process.
	Label []byte

	reportPID bool
}

// Hooks receive what a command tells its runner. Any of them may be nil.
// Checkpoint and Result run one at a time, beside the output and the others.
// Their errors reach the caller in the guest.
type Hooks struct {
	// Checkpoint stores the state with the VM's Changes. Its context has
	// the values of the one given to Run, and ends with the VM.
	Checkpoint func(ctx context.Context, state []byte) error
	Progress   func(done, total int64, message string)
	// Result receives valid JSON.
	Result func(json []byte) error
	// ChildOOM reports that a process was killed for memory and the command lives.
	ChildOOM func()
	// Memory receives the bytes that the command holds, as that changes.
	Memory func(held int64)
}

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

func (c Config) grant() int64 { return cmp.Or(c.Grant, c.Memory) }

func (c Config) hardware() driver.Spec {
	return driver.Spec{RootDisk: c.RootDisk, Disk: c.Disk, VCPUs: c.VCPUs, Memory: c.Memory, Grant: c.Grant}
}

func (c Config) setup() proto.Setup {
	return proto.Setup{Memory: c.Memory, Grant: c.grant(), Persist: c.Persist, User: c.user(), Workdir: c.workdir(), Volumes: c.volumes(), Restore: c.Restore != nil}
}

func (c Config) hostname() string { return cmp.Or(c.Hostname, "rekindle") }

func (c Config) user() string { return cmp.Or(c.User, c.Image.User) }

func (c Config) workdir() string {
	return resolve(cmp.Or(c.Workdir, "."), DefaultWorkdir(c.Image))
}

func (c Config) volumes() (folders []string) {
	for _, name := range slices.Sorted(maps.Keys(c.Image.Volumes)) {
		folders = append(folders, path.Join("/", name))
	}
	return folders
}

// stopSignal is the image's, or 0 if that names none or SIGTERM. Docker too passes over one that is invalid.
func (c Config) stopSignal() syscall.Signal {
	number, err := signal.ParseSignal(c.Image.StopSignal)
	if err != nil || number < 1 || number > maxSignal || number == syscall.SIGTERM {
		return 0
	}
	return number
}

// DefaultWorkdir is the working folder of a VM that names none.
func DefaultWorkdir(image v1.Config) string {
	return path.Join("/", cmp.Or(image.WorkingDir, proto.Workspace))
}

func resolve(name, base string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(base, name)
}

// variables lays the command's over the task's, the image's and Docker's.
func (c Config) variables(cmd Command) map[string]string {
	values := map[string]string{"PATH": defaultPath, "HOSTNAME": c.hostname()}
	if cmd.Terminal != nil {
		values["TERM"] = "xterm"
	}
	for _, entry := range c.Image.Env {
		if name, value, ok := strings.Cut(entry, "="); ok {
			values[name] = value
		}
	}
	maps.Copy(values, c.Env)
	maps.Copy(values, cmd.Env)
	return values
}

func (c Config) environment(cmd Command) []string {
	values := c.variables(cmd)
	for _, name := range trustVariables {
		if _, own := cmd.Env[name]; c.Network.Authority != nil && !own {
			values[name] = bundleFile
		}
	}
	env := make([]string, 0, len(values))
	for _, name := range slices.Sorted(maps.Keys(values)) {
		env = append(env, name+"="+values[name])
	}
	return env
}

// commandLine applies Compose's rules for entrypoint and command.
func commandLine(image v1.Config, cmd Command) []string {
	entrypoint, args := cmd.Entrypoint, cmd.Args
	if entrypoint == nil {
		entrypoint = image.Entrypoint
		if args == nil {
			args = image.Cmd
		}
	}
	if slices.Equal(entrypoint, []string{""}) {
		entrypoint = nil
	}
	return slices.Concat(entrypoint, args)
}
