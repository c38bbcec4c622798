package schemas

import (
	"cmp"
	"math"
	"time"
)

// SandboxSpec describes a VM that lasts as long as it is used. The fields
// that it shares with a [Task] mean the same.
type SandboxSpec struct {
	ID    string `json:"id,omitempty" pattern:"^[A-Za-z0-9_-]{1,64}$" doc:"Names the sandbox. Creating the same id again returns the same sandbox."`
	Image string `json:"image,omitempty" doc:"Required, unless from_task is set."`
	// FromTask also supplies each field that is left zero.
	FromTask string `json:"from_task,omitempty" doc:"Start with this task's image, settings and newest saved files."`

	Command []string          `json:"command,omitzero" doc:"Runs as a service, at each boot."`
	Start   bool              `json:"start,omitempty" doc:"Run the image's own command as the service."`
	Workdir string            `json:"workdir,omitempty"`
	User    string            `json:"user,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Files   map[string]File   `json:"files,omitempty"`
	Secrets []string          `json:"secrets,omitempty"`

	VCPUs   int     `json:"vcpus,omitempty"`
	Disk    Size    `json:"disk,omitempty"`
	Memory  Size    `json:"memory,omitempty"`
	Persist Persist `json:"persist,omitzero"`
	Network Network `json:"network,omitzero"`

	MaxMemory       Size     `json:"max_memory,omitempty" doc:"The ceiling to which memory grows, while its runner has room. Default: memory."`
	CheckpointEvery Interval `json:"checkpoint_every,omitempty" doc:"How soon changed files are saved, or off. Default 5s."`

	IdleTimeout Duration   `json:"idle_timeout,omitempty" doc:"Longest time with no call, foreground command or tunnel."`
	OnIdle      IdlePolicy `json:"on_idle,omitempty" enum:"sleep,delete" doc:"What becomes of the sandbox then."`
	PublicPorts []int      `json:"public_ports,omitempty" doc:"Ports whose URLs need no token."`

	Owner string            `json:"owner,omitempty"`
	Tags  map[string]string `json:"tags,omitempty"`
	Queue string            `json:"queue,omitempty" doc:"Which runners may host it."`
}

// The defaults of a [SandboxSpec].
const (
	DefaultIdleTimeout     = Duration(15 * time.Minute)
	DefaultCheckpointEvery = Interval(5 * time.Second)
)

// MaxIdleTimeout is the longest that a sandbox stays awake unused.
const MaxIdleTimeout = MaxPeriod

// E2BPort has no URL of its own: there, E2B's SDKs reach a sandbox's processes and files.
const E2BPort = 49983

// VM returns the spec of the sandbox's VM.
func (s SandboxSpec) VM() VMSpec {
	return VMSpec{
		ID: s.ID, Image: s.Image, Command: s.Command, Workdir: s.Workdir, User: s.User,
		Env: s.Env, Files: s.Files, Secrets: s.Secrets,
		VCPUs: s.VCPUs, Disk: s.Disk, Memory: s.Memory, Persist: s.Persist, Network: s.Network,
		Owner: s.Owner, Tags: s.Tags, Queue: s.Queue,
	}
}

// SetVM sets the fields that [SandboxSpec.VM] reads.
func (s *SandboxSpec) SetVM(v VMSpec) {
	s.ID, s.Image, s.Command, s.Workdir, s.User = v.ID, v.Image, v.Command, v.Workdir, v.User
	s.Env, s.Files, s.Secrets = v.Env, v.Files, v.Secrets
	s.VCPUs, s.Disk, s.Memory, s.Persist, s.Network = v.VCPUs, v.Disk, v.Memory, v.Persist, v.Network
	s.Owner, s.Tags, s.Queue = v.Owner, v.Tags, v.Queue
}

// WithDefaults returns s with every unset field that has a fixed default filled in.
// With FromTask set, those fields then no longer come from the task.
func (s SandboxSpec) WithDefaults() SandboxSpec {
	s.SetVM(s.VM().WithDefaults())
	s.MaxMemory = cmp.Or(s.MaxMemory, s.Memory)
	s.CheckpointEvery = cmp.Or(s.CheckpointEvery, DefaultCheckpointEvery)
	s.IdleTimeout = cmp.Or(s.IdleTimeout, DefaultIdleTimeout)
	s.OnIdle = cmp.Or(s.OnIdle, IdleSleep)
	return s
}

// Equal reports whether s and other are the same sandbox once defaults are filled in.
func (s SandboxSpec) Equal(other SandboxSpec) bool {
	return sameJSON(s.WithDefaults(), other.WithDefaults())
}

// Validate returns a [*FieldError] for the first thing wrong with s.
func (s SandboxSpec) Validate() error {
	switch {
	case s.Start && s.Command != nil:
		return invalid("start", "runs the image's own command, so it cannot go with command")
	case s.OnIdle != "" && s.OnIdle != IdleSleep && s.OnIdle != IdleDelete:
		return invalid("on_idle", "%s is neither sleep nor delete", quote(string(s.OnIdle)))
	case s.FromTask == "" && s.Image == "":
		return requireImage(s.Image)
	}
	return cmp.Or(
		checkName("from_task", s.FromTask),
		checkIdleTimeout(s.IdleTimeout),
		checkPublicPorts(s.PublicPorts),
		s.VM().checkFields(),
		checkInterval("checkpoint_every", s.CheckpointEvery),
		checkMaxMemory(s.MaxMemory, s.Memory),
		checkSize(s.VM().unbounded()),
	)
}

func checkIdleTimeout(timeout Duration) error {
	return checkRange("idle_timeout", timeout, Duration(time.Second), MaxIdleTimeout)
}

func checkPublicPorts(ports []int) error {
	const maxPorts = 100
	if len(ports) > maxPorts {
		return invalid("public_ports", "has %d entries, and the limit is %d", len(ports), maxPorts)
	}
	for i, port := range ports {
		switch field := element("public_ports", i); {
		case port < 1 || port > math.MaxUint16:
			return invalid(field, "%d is not a port from 1 to 65535", port)
		case port == E2BPort:
			return invalid(field, "the URL of port %d serves E2B's SDKs, and cannot be public", port)
		}
	}
	return nil
}

// SandboxChange changes a sandbox, awake or asleep. A zero field changes nothing.
type SandboxChange struct {
	Tags        map[string]*string `json:"tags,omitempty" doc:"Tags to set. One that is null is deleted."`
	IdleTimeout Duration           `json:"idle_timeout,omitempty"`
	PublicPorts []int              `json:"public_ports,omitzero" doc:"Replaces the list. An empty one makes every port private."`
	Network     *Network           `json:"network,omitempty" doc:"Replaces the rules, and resets the connections that they do not allow. Dropping a domain resets those to the other domains too."`
}

// Validate returns a [*FieldError] for the first thing wrong with c, whatever sandbox it is applied to.
func (c SandboxChange) Validate() error {
	_, networkErr := cmp.Or(c.Network, new(Network)).Rules()
	return cmp.Or(checkIdleTimeout(c.IdleTimeout), checkPublicPorts(c.PublicPorts), networkErr)
}

// IdlePolicy says what becomes of an idle sandbox.
type IdlePolicy string

// The idle policies.
const (
	IdleSleep  IdlePolicy = "sleep" // it is saved and its VM freed, until the next call
	IdleDelete IdlePolicy = "delete"
)

// SandboxState is where a sandbox stands.
type SandboxState string

// The states of a sandbox.
const (
	SandboxRunning  SandboxState = "running"
	SandboxSleeping SandboxState = "sleeping"
	// SandboxLost means that its VM or runner died, with whatever was unsaved.
	SandboxLost SandboxState = "lost"
)

// Sandbox is all that is known of a sandbox.
type Sandbox struct {
	ID      string       `json:"id"`
	State   SandboxState `json:"state" enum:"running,sleeping,lost"`
	Message string       `json:"message" doc:"Why it sleeps or was lost, or what it is busy with, in plain words."`
	Advice  *Advice      `json:"advice,omitempty" doc:"What its owner can do, unless it runs."`
	// Tags start as the spec's, and can be changed.
	Tags           map[string]string `json:"tags"`
	Runner         string            `json:"runner,omitempty" doc:"Where it runs, or last ran."`
	Driver         string            `json:"driver,omitempty"`
	BeganWith      Origin            `json:"began_with,omitempty" enum:"nothing,checkpoint,snapshot" doc:"What it last woke with. Only a snapshot brings its processes back."`
	Checkpoint     *Checkpoint       `json:"checkpoint,omitempty" doc:"Its newest checkpoint."`
	SavedAt        time.Time         `json:"saved_at,omitzero" doc:"Its saved files hold all that was written before this time. Absent until there are any."`
	ForkedFrom     string            `json:"forked_from,omitempty" doc:"The sandbox that it began as a copy of."`
	TimeoutAt      time.Time         `json:"timeout_at,omitzero" doc:"When the timeout that an E2B SDK has set runs out."`
	AllPortsPublic bool              `json:"all_ports_public,omitempty" doc:"An E2B SDK made it, with public traffic allowed."`
	Spec           SandboxSpec       `json:"spec"`
	ImageDigest    string            `json:"image_digest,omitempty"`
	CreatedAt      time.Time         `json:"created_at"`
}

// SandboxPage is one page of a listing, newest sandbox first.
type SandboxPage struct {
	Sandboxes []Sandbox `json:"sandboxes"`
	Next      string    `json:"next" doc:"The cursor of the next page; empty on the last."`
}

// PortURL is where a sandbox's port can be reached, by HTTP and WebSocket.
type PortURL struct {
	URL       string    `json:"url" doc:"It needs the owner's token, unless the port is public."`
	Public    bool      `json:"public"`
	Link      string    `json:"link" doc:"Lets a browser in without a token. Whoever has it can use the port."`
	ExpiresAt time.Time `json:"expires_at" doc:"The link must be opened before this time."`
}
