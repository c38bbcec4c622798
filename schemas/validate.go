package schemas

import (
	"cmp"
	_ "crypto/sha256" // name.ParseReference accepts only digests whose hash is linked in
	"encoding/json"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-containerregistry/pkg/name"
)

// Limits in bytes. Larger data goes in files.
const (
	MaxTaskBytes   = 512 << 10 // a task, as compact JSON
	MaxStateBytes  = 512 << 10 // a checkpoint's state
	MaxResultBytes = 512 << 10 // a task's result
)

const (
	minMemory, maxMemory = 16 * MiB, 16 * TiB
	minDisk, maxDisk     = 16 * MiB, TiB
	minPeriod            = Duration(time.Millisecond)
	minCheckpointEvery   = Duration(100 * time.Millisecond)
	maxVCPUs             = 32
	maxRetries           = 10000
)

func checkMaxMemory(ceiling, memory Size) error {
	if err := checkRange("max_memory", ceiling, minMemory, maxMemory); err != nil {
		return err
	}
	if ceiling != 0 && ceiling < memory {
		return invalid("max_memory", "%v is less than memory, which is %v; raise it or lower memory", ceiling, memory)
	}
	return nil
}

func checkInterval(name string, i Interval) error {
	if i == Off {
		return nil
	}
	return checkRange(name, Duration(i), minCheckpointEvery, MaxPeriod)
}

func checkSize(spec any) error {
	data, err := marshal(spec)
	if err != nil {
		return invalid("", "encode task: %v", err)
	}
	if len(data) > MaxTaskBytes {
		return invalid("", tooLarge)
	}
	return nil
}

const tooLarge = "the task is too large: the limit is 512 KiB; put large data in files, as {from: PATH} or {blob: DIGEST}"

func checkInput(input json.RawMessage) error {
	switch {
	case len(input) == 0:
		return nil
	case !utf8.Valid(input) || !json.Valid(input):
		return invalid("input", "is not valid JSON")
	}
	return nil
}

// checkRange lets zero pass, since it stands for the default.
func checkRange[T ~int | ~int64](field string, value, low, high T) error {
	if value != 0 && (value < low || value > high) {
		return invalid(field, "must be from %v to %v, not %v", low, high, value)
	}
	return nil
}

func checkName(field, name string) error {
	if name != "" && !ValidName(name) {
		return invalid(field, "%s is not allowed; %s", quote(name), nameRule)
	}
	return nil
}

// sortedKeys makes the first fault found the same one every time.
func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// Linux's limits on a path and on each name in it.
const (
	maxPath     = 4095
	maxFileName = 255
)

var (
	// kernelFolders belong to the guest's system, and take no files.
	kernelFolders = []string{"/dev", "/proc", "/sys", "/run/rekindle"}
	// volatileFolders start empty at every attempt.
	volatileFolders = []string{"/tmp", "/run", "/dev", "/proc", "/sys"}
)

func checkFiles(files map[string]File) error {
	names := sortedKeys(files)
	byTarget := make(map[string]string, len(names))
	for _, name := range names {
		field, target := child("files", name), path.Clean(name)
		if err := cmp.Or(checkFilePath(field, name), files[name].check(field, name)); err != nil {
			return err
		}
		if folder := enclosing(kernelFolders, target); folder != "" {
			return invalid(field, "%s belongs to the guest's system; put the file elsewhere", folder)
		}
		if other, taken := byTarget[target]; taken {
			return invalid(field, "is the same file as %s", quote(other))
		}
		byTarget[target] = name
	}
	for _, name := range names {
		for dir := parent(path.Clean(name)); dir != ""; dir = parent(dir) {
			if other, found := byTarget[dir]; found && files[other].isText() {
				return invalid(child("files", name), "lies under %s, which is a file", quote(other))
			}
		}
	}
	return nil
}

// parent is path.Dir for a clean path, without cleaning it again, and "" at the top.
func parent(name string) string { return name[:max(0, strings.LastIndexByte(name, '/'))] }

func (f File) isText() bool { return f.Blob == "" && f.From == "" && f.Task == "" }

func (f File) check(field, name string) error {
	switch {
	case f.Text != "" && !f.isText(), f.Blob != "" && f.From != "", f.Task != "" && f.Blob+f.From != "":
		return invalid(field, "takes only one of a text, a blob, a from and a task")
	case (f.Task == "") != (f.Path == ""):
		return invalid(field, "takes a task and a path together, as {task: ID, path: PATH}")
	case f.Task != "":
		return cmp.Or(checkName(child(field, "task"), f.Task), checkFilePath(child(field, "path"), f.Path))
	case f.Blob != "" && !digestPattern.MatchString(f.Blob):
		return invalid(field, "%s %s", quote(f.Blob), digestRule)
	case f.isText() && (strings.HasSuffix(name, "/") || path.Base(name) == "."):
		return invalid(field, "names a folder, but its content is a text")
	case !utf8.ValidString(f.Text):
		return invalid(field, "is not valid UTF-8; give binary data as {from: PATH} or {blob: DIGEST}")
	}
	return checkText(field, f.From, maxPath)
}

func checkFilePath(field, name string) error {
	if name == "" {
		return invalid(field, "the path is empty")
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == ".." {
			return invalid(field, `the path holds ".."; write it without`)
		}
		if len(part) > maxFileName {
			return invalid(field, "a name in the path is longer than %d bytes", maxFileName)
		}
	}
	return checkText(field, name, maxPath)
}

func checkAbsolute(field, name string) error {
	if !path.IsAbs(name) {
		return invalid(field, "%s is not an absolute path, such as /workspace", quote(name))
	}
	return checkFilePath(field, name)
}

func (p Persist) check() error {
	for i, folder := range p.Folders {
		field := element("persist", i)
		if err := checkAbsolute(field, folder); err != nil {
			return err
		}
		if volatile := enclosing(volatileFolders, path.Clean(folder)); volatile != "" {
			return invalid(field, "nothing under %s is ever saved; keep such files under /workspace", volatile)
		}
	}
	return nil
}

// enclosing returns the one of folders that is or holds name, or "".
func enclosing(folders []string, name string) string {
	i := slices.IndexFunc(folders, func(folder string) bool { return strings.HasPrefix(name+"/", folder+"/") })
	if i < 0 {
		return ""
	}
	return folders[i]
}

const (
	maxArgument = 128<<10 - 1 // Linux passes no longer argument or variable to a program
	maxTags     = 64
	maxTagKey   = 128
	maxTagValue = 1024
	digestRule  = `is not a digest: "sha256:" and 64 lower-case hex digits, as an upload returns`
)

var (
	digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	userPattern   = regexp.MustCompile(`^[^\s\pC:/]{1,256}(:[^\s\pC:/]{1,256})?$`)
	envPattern    = regexp.MustCompile(`^[^\s\pC\pZ=]+$`)
	secretPattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)
)

// checkText refuses what neither the kernel nor JSON can carry.
func checkText(field, text string, limit int) error {
	switch {
	case strings.ContainsRune(text, 0):
		return invalid(field, "holds a NUL byte")
	case !utf8.ValidString(text):
		return invalid(field, "is not valid UTF-8")
	case len(text) > limit:
		return invalid(field, "is too long: %d bytes, and the limit is %d", len(text), limit)
	}
	return nil
}

func requireImage(image string) error {
	if image == "" {
		return invalid("image", "is required, for example python:3.13-slim")
	}
	return nil
}

func checkImage(image string) error {
	if err := checkText("image", image, maxPath); err != nil {
		return err
	}
	switch scheme, rest, found := strings.Cut(image, ":"); {
	case image == "":
		return nil
	case found && scheme == "blob":
		if !digestPattern.MatchString(rest) {
			return invalid("image", "%s %s", quote(rest), digestRule)
		}
	case found && scheme+":" == NamedPrefix:
		if !ValidName(rest) {
			return invalid("image", "%s cannot name an image: %s", quote(rest), nameRule)
		}
	case found && (scheme == "oci" || scheme == "docker-archive" || scheme == "docker-daemon"):
		if rest == "" {
			return invalid("image", "%s names no image after its colon", quote(image))
		}
	case strings.HasPrefix(rest, "//"):
		return invalid("image", "%s is a URL; leave out %s", quote(image), quote(scheme+"://"))
	default:
		if _, err := name.ParseReference(image); err != nil || strings.ContainsAny(image[:1], "./") {
			return invalid("image", "%s is not a reference such as python:3.13-slim (names are in lower case), oci:PATH or docker-archive:PATH", quote(image))
		}
	}
	return nil
}

// checkProcess checks the fields that shape a process.
func checkProcess(command []string, env map[string]string, workdir, user string) error {
	if user != "" && (!utf8.ValidString(user) || !userPattern.MatchString(user)) {
		return invalid("user", "%s is not NAME, UID, NAME:GROUP or UID:GID", quote(user))
	}
	if workdir != "" {
		if err := checkAbsolute("workdir", workdir); err != nil {
			return err
		}
	}
	return cmp.Or(checkArguments("command", command), checkEnv(env))
}

func checkArguments(field string, args []string) error {
	for i, arg := range args {
		if err := checkText(element(field, i), arg, maxArgument); err != nil {
			return err
		}
	}
	return nil
}

func checkEnv(env map[string]string) error {
	for _, key := range sortedKeys(env) {
		field := child("env", key)
		if !envPattern.MatchString(key) {
			return invalid(field, `a variable needs a name, with no "=", space or control character`)
		}
		if err := cmp.Or(checkReserved(field, key), checkText(field, key+"="+env[key], maxArgument)); err != nil {
			return err
		}
	}
	return nil
}

func checkSecrets(secrets []string, env map[string]string) error {
	for i, secret := range secrets {
		field := element("secrets", i)
		if !secretPattern.MatchString(secret) {
			// The text is not repeated: people paste the secret itself here.
			return invalid(field, "must be a secret's name, not its value: up to 128 letters, digits and _, with no digit first")
		}
		if _, set := env[secret]; set {
			return invalid(field, "%s is also set under env; keep one", secret)
		}
		if err := checkReserved(field, secret); err != nil {
			return err
		}
	}
	return nil
}

// checkReserved leaves the other REKINDLE_ names free: a task that submits
// tasks needs REKINDLE_URL and REKINDLE_TOKEN.
func checkReserved(field, variable string) error {
	if variable == "REKINDLE_TASK_ID" || variable == "REKINDLE_ATTEMPT" {
		return invalid(field, "%s is set by Rekindle; use another name", variable)
	}
	return nil
}

// ValidateTags returns a [*FieldError] for the first thing wrong with the tags of a task or a sandbox.
func ValidateTags(tags map[string]string) error {
	if len(tags) > maxTags {
		return invalid("tags", "has %d entries, and the limit is %d", len(tags), maxTags)
	}
	for _, key := range sortedKeys(tags) {
		field := child("tags", key)
		if key == "" || strings.Contains(key, "=") {
			return invalid(field, `a tag needs a name, with no "="`)
		}
		if err := cmp.Or(checkText(field, key, maxTagKey), checkText(field, tags[key], maxTagValue)); err != nil {
			return err
		}
		if strings.ContainsFunc(key+tags[key], unicode.IsControl) {
			return invalid(field, "holds a line break or another control character")
		}
	}
	return nil
}
