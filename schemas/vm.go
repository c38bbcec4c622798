package schemas

import (
	"cmp"
	"encoding/json"
	"path"
	"strings"
	"time"
)

// VMSpec describes the VM in which a task or a sandbox runs. [Task.VM] and
// [SandboxSpec.VM] yield one, and its fields mean what those of a [Task] do.
// They are validated and given their defaults here, for both.
type VMSpec struct {
	ID    string `json:"id,omitempty"`
	Image string `json:"image"`

	Command []string          `json:"command,omitzero"`
	Workdir string            `json:"workdir,omitempty"`
	User    string            `json:"user,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Files   map[string]File   `json:"files,omitempty"`
	// Input is set for a sandbox only if it was made from a task.
	Input   json.RawMessage `json:"input,omitempty"`
	Secrets []string        `json:"secrets,omitempty"`

	VCPUs   int     `json:"vcpus,omitempty"`
	Disk    Size    `json:"disk,omitempty"`
	Memory  Size    `json:"memory,omitempty"`
	Persist Persist `json:"persist,omitzero"`
	Network Network `json:"network,omitzero"`
	// StopGracePeriod also lengthens the time that a drain allows the VM. A sandbox has the default.
	StopGracePeriod *Duration `json:"stop_grace_period,omitempty"`

	Owner string            `json:"owner,omitempty"`
	Tags  map[string]string `json:"tags,omitempty"`
	Queue string            `json:"queue,omitempty"`
}

// The owner and the queue of a spec that names none.
const (
	DefaultOwner = "default"
	DefaultQueue = "default"
)

// WithDefaults returns v with every unset field that has a fixed default filled
// in. It leaves the id, and the fields that come from the image, as they are.
func (v VMSpec) WithDefaults() VMSpec {
	v.VCPUs = cmp.Or(v.VCPUs, 1)
	v.Disk = cmp.Or(v.Disk, 8*GiB)
	v.Memory = cmp.Or(v.Memory, 512*MiB)
	v.Persist = v.Persist.clean()
	v.StopGracePeriod = cmp.Or(v.StopGracePeriod, new(Duration(30*time.Second)))
	v.Owner = cmp.Or(v.Owner, DefaultOwner)
	v.Queue = cmp.Or(v.Queue, DefaultQueue)
	return v
}

// Equal reports whether v and other are the same once defaults are filled in.
func (v VMSpec) Equal(other VMSpec) bool { return sameJSON(v.WithDefaults(), other.WithDefaults()) }

// Blobs returns, sorted and once each, the digests of the uploads that v uses:
// its files, and an image written "blob:sha256:HEX".
func (v VMSpec) Blobs() []string {
	var digests []string
	if digest, ok := strings.CutPrefix(v.Image, "blob:"); ok {
		digests = append(digests, digest)
	}
	for _, file := range v.Files {
		if file.Blob != "" {
			digests = append(digests, file.Blob)
		}
	}
	return sortedOnce(digests)
}

// ValidateSubmitted returns a [*FieldError] for the first thing that keeps a server from running v.
func (v VMSpec) ValidateSubmitted() error {
	return cmp.Or(requireImage(v.Image), v.checkFields(), checkSize(v.unbounded()), v.checkUploaded())
}

// checkFields checks each field that is set.
func (v VMSpec) checkFields() error {
	_, networkErr := v.Network.Rules()
	return cmp.Or(
		checkName("id", v.ID),
		checkImage(v.Image),
		checkProcess(v.Command, v.Env, v.Workdir, v.User),
		checkSecrets(v.Secrets, v.Env),
		checkFiles(v.Files),
		checkInput(v.Input),
		checkRange("vcpus", v.VCPUs, 1, maxVCPUs),
		checkRange("disk", v.Disk, minDisk, maxDisk),
		checkRange("memory", v.Memory, minMemory, maxMemory),
		checkRange("stop_grace_period", *cmp.Or(v.StopGracePeriod, new(Duration)), 0, Duration(day)),
		v.Persist.check(),
		networkErr,
		checkName("owner", v.Owner),
		ValidateTags(v.Tags),
		checkName("queue", v.Queue),
	)
}

// checkUploaded refuses what lies on the submitter's machine, which a server cannot read.
func (v VMSpec) checkUploaded() error {
	if strings.HasPrefix(v.Image, "docker-daemon:") {
		return invalid("image", "only the CLI and clients can read a docker-daemon: image; submit with one, or push the image to a registry")
	}
	for _, name := range sortedKeys(v.Files) {
		if v.Files[name].From != "" {
			return invalid(child("files", name), "only the CLI and clients can read {from: PATH}; give the text, or upload to /v1/blobs and give {blob: DIGEST}")
		}
	}
	return nil
}

// unbounded keeps the fields that count towards [MaxTaskBytes]. The others are small,
// and leaving them out keeps a valid spec valid once a server has filled them in.
func (v VMSpec) unbounded() VMSpec {
	return VMSpec{
		Image: v.Image, Command: v.Command, Workdir: v.Workdir, User: v.User, Env: v.Env, Files: v.Files,
		Input: v.Input, Secrets: v.Secrets, Persist: v.Persist, Network: v.Network, Tags: v.Tags,
	}
}

// File is the content of one entry of a spec's files. It has at most one source;
// with none, the file is empty.
type File struct {
	Text string
	// Blob is the digest of an uploaded file or folder.
	Blob string
	// From is a path on the submitter's machine. Clients turn it into a blob;
	// servers refuse it.
	From string
	// Task and Path go together. They name a file or a folder among the final files
	// of one of the owner's tasks, where a relative path is under its working folder.
	Task, Path string
}

// Persist selects the files that checkpoints hold. It is written "all", which
// is the zero value, or as a list of absolute folders.
type Persist struct {
	Folders []string
}

// clean gives each folder its shortest name, and knows "/" for "all".
func (p Persist) clean() Persist {
	var folders []string
	for _, folder := range p.Folders {
		if folder = path.Clean(folder); folder == "/" {
			return Persist{}
		}
		folders = append(folders, folder)
	}
	return Persist{Folders: folders}
}

// Network says what a VM may connect to. It is written "public", which is
// the zero value, "none", or {"allow": [...]}.
type Network struct {
	None bool
	// Allow holds "public", domains, addresses and ranges, each with an optional port.
	Allow []string
}
