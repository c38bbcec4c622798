package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rekindle-vm/rekindle/schemas"
)

// vmFlags has a flag for each field that a task and a sandbox share. Most write straight into the spec.
type vmFlags struct {
	all              *pflag.FlagSet
	spec             schemas.VMSpec
	persist, network []string
}

// dockerAliases maps docker run's names for flags to ours.
var dockerAliases = map[string]string{"name": "id", "cpus": "vcpus", "label": "tag", "net": "network"}

func normalizeFlag(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	if ours, ok := dockerAliases[name]; ok {
		name = ours
	}
	return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
}

func newVMFlags() *vmFlags {
	f := &vmFlags{all: pflag.NewFlagSet("", pflag.ContinueOnError)}
	set, v, defaults := f.all, &f.spec, schemas.VMSpec{}.WithDefaults()
	set.StringVar(&v.ID, "id", "", "name the task; the same `ID` and spec again is the same task")
	set.FuncP("env", "e", "set a variable: `NAME=VALUE`, or NAME to pass on yours (repeatable)", setEnv(&v.Env))
	set.Func("env-file", "set the variables in the dotenv `FILE` (repeatable)", setEnvFile(&v.Env))
	set.Func("file", "upload `[DEST=]PATH`, a file or folder, into the working folder (repeatable)", setFile(&v.Files))
	set.Func("task-file", "take `[DEST=]ID:PATH`, a file or folder, from the final files of the task ID (repeatable)", setTaskFile(&v.Files))
	set.StringSliceVar(&v.Secrets, "secret", nil, "give it the secret `NAME`, as a variable (repeatable)")
	set.StringVarP(&v.Workdir, "workdir", "w", "", "the working `FOLDER` (default the image's, else /workspace)")
	set.StringVarP(&v.User, "user", "u", "", "run as `USER[:GROUP]` (default the image's, else root)")
	set.VarP(sizeValue(&v.Memory), "memory", "m", withDefault("the `SIZE` of memory that the task's processes may use at first", defaults.Memory))
	set.IntVar(&v.VCPUs, "vcpus", 0, withDefault("`N` virtual CPUs", defaults.VCPUs))
	set.Var(sizeValue(&v.Disk), "disk", withDefault("the `SIZE` of room for changes on top of the image", defaults.Disk))
	set.StringSliceVar(&f.network, "network", nil, withDefault("none, or each `RULE` to allow: public, a domain or a range, with an optional :PORT", "public"))
	set.StringSliceVar(&f.persist, "persist", nil, withDefault("checkpoint only each `FOLDER` given", "all"))
	set.Func("tag", "label the task with `KEY=VALUE` (repeatable)", setTag(&v.Tags))
	set.StringVar(&v.Queue, "queue", "", withDefault("wait for a runner of the queue `NAME`", `"`+defaults.Queue+`"`))
	set.StringVar(&v.Owner, "owner", "", withDefault("submit for the owner `NAME`", "the token's"))
	return f
}

// addTo gives a command the named flags, in the order in which its help lists them.
func (f *vmFlags) addTo(set *pflag.FlagSet, names ...string) {
	set.SetNormalizeFunc(normalizeFlag)
	for _, name := range names {
		set.AddFlag(f.all.Lookup(name))
	}
}

// build returns the VM that the flags and IMAGE [CMD...] describe.
func (f *vmFlags) build(args []string) (v schemas.VMSpec, err error) {
	v = f.spec
	v.Image, args = args[0], args[1:]
	if len(args) > 0 && args[0] == "--" {
		args = args[1:]
	}
	if len(args) > 0 {
		v.Command = args
	}
	if f.all.Changed("vcpus") && v.VCPUs < 1 {
		return v, errors.New("--vcpus must be at least 1")
	}
	if !slices.Equal(f.persist, []string{"all"}) {
		v.Persist.Folders = f.persist
	}
	v.Network, err = network(f.network)
	return v, err
}

// taskFlags has a flag for each field of a task.
type taskFlags struct {
	set  *pflag.FlagSet
	vm   *vmFlags
	task schemas.Task

	entrypoint, input string
	retries           int
	grace             schemas.Duration
}

func (f *taskFlags) register(set *pflag.FlagSet) {
	f.set, f.vm = set, newVMFlags()
	t, defaults := &f.task, schemas.Task{}.WithDefaults()
	f.vm.addTo(set, "id", "env", "env-file", "file", "task-file", "secret")
	set.StringVar(&f.input, "input", "", "`JSON` for /run/rekindle/input.json; @FILE reads a file, and - stdin")
	set.StringVar(&f.entrypoint, "entrypoint", "", "replace the image's entrypoint with `PROGRAM`")
	f.vm.addTo(set, "workdir", "user", "memory")
	set.Var(sizeValue(&t.MaxMemory), "max-memory", withDefault("memory doubles as the task needs it, up to this `SIZE`", "4 times --memory"))
	set.StringVar((*string)(&t.OnOOM), "on-oom", "", withDefault("the `SCOPE` of a child's OOM kill: task, or only that process", defaults.OnOOM))
	f.vm.addTo(set, "vcpus", "disk", "network")

	set.Var(durationValue(&t.Timeout), "timeout", withDefault("the longest running `TIME`, summed over attempts", defaults.Timeout))
	set.Var(durationValue(&t.StallTimeout), "stall-timeout", "restart an attempt after this `TIME` with no output, progress or checkpoint")
	f.grace = *defaults.StopGracePeriod
	set.Var(&f.grace, "stop-grace-period", "the `TIME` from SIGTERM to SIGKILL")
	set.IntVar(&f.retries, "retries", *defaults.Retries, "retry `N` failed attempts in a row")
	set.Func("retry-on-exit", "retry non-zero exits too: true, or `CODES` such as 1,75", setRetryOnExit(&t.RetryOnExit))
	f.vm.addTo(set, "persist")
	set.Var(durationValue(&t.CheckpointEvery), "checkpoint-every", "checkpoint the files each time this much `TIME` has passed")
	set.Var(&t.SnapshotEvery, "snapshot-every", withDefault("snapshot the whole VM each time this much `TIME` has passed; off for no snapshots at all", defaults.SnapshotEvery))

	set.IntVar(&t.Priority, "priority", 0, "go before the owner's tasks with a lower `N`, from -1000 to 1000")
	set.Func("start-at", "start no earlier than `TIME`, such as 2030-01-31T09:00:00Z", func(text string) (err error) {
		t.StartAt, err = schemas.ParseTime(text)
		return err
	})
	set.StringSliceVar(&t.After, "after", nil, "start once the task `ID` has succeeded (repeatable)")
	set.Func("concurrency", "have at most N of the owner's tasks with this key under way, as `KEY[=N]` (default N 1)", setConcurrency(&t.Concurrency))
	set.StringVar(&t.Webhook, "webhook", "", "post the final status to `URL`")
	f.vm.addTo(set, "tag", "queue", "owner")
}

func withDefault(usage string, value any) string { return fmt.Sprintf("%s (default %v)", usage, value) }

// build returns the task that the flags and IMAGE [CMD...] describe.
func (f *taskFlags) build(ctx context.Context, in *console, args []string) (schemas.Task, error) {
	t := f.task
	vm, err := f.vm.build(args)
	if err != nil {
		return t, err
	}
	t.SetVM(vm)
	if f.set.Changed("entrypoint") {
		t.Entrypoint = slices.DeleteFunc([]string{f.entrypoint}, func(program string) bool { return program == "" })
	}
	t.Retries, t.StopGracePeriod = &f.retries, &f.grace
	if f.set.Changed("input") {
		t.Input, err = readJSON(ctx, in, "--input", f.input)
	}
	return t, err
}

func network(rules []string) (schemas.Network, error) {
	switch {
	case len(rules) == 0 || slices.Equal(rules, []string{"public"}):
		return schemas.Network{}, nil
	case slices.Equal(rules, []string{"none"}):
		return schemas.Network{None: true}, nil
	case slices.Contains(rules, "none"):
		return schemas.Network{}, errors.New("--network none cannot be combined with rules")
	case slices.Contains(rules, "host") || slices.Contains(rules, "bridge"):
		// As rules, docker's modes would allow one meaningless domain and nothing else.
		return schemas.Network{}, errors.New("--network takes public, none or rules such as example.com:443; a VM has no host or bridge mode")
	}
	return schemas.Network{Allow: rules}, nil
}

func readJSON(ctx context.Context, in *console, what, text string) (json.RawMessage, error) {
	data := []byte(text)
	if name, ok := strings.CutPrefix(text, "@"); ok || text == "-" {
		var err error
		if data, err = in.read(ctx, name, schemas.MaxTaskBytes); err != nil {
			return nil, fmt.Errorf("%s: %w", what, err)
		}
	}
	var input json.RawMessage
	if err := json.Unmarshal([]byte(strings.TrimPrefix(string(data), "\ufeff")), &input); err != nil {
		return nil, fmt.Errorf("%s is not JSON: %w", what, err)
	}
	return input, nil
}

// positive refuses zero, which in a task would silently mean the default.
type positive[T ~int64] struct {
	pflag.Value
	target *T
}

func sizeValue(target *schemas.Size) pflag.Value { return positive[schemas.Size]{target, target} }

func durationValue(target *schemas.Duration) pflag.Value {
	return positive[schemas.Duration]{target, target}
}

func (p positive[T]) Set(text string) error {
	if err := p.Value.Set(text); err != nil {
		return err
	}
	if *p.target <= 0 {
		return errors.New("must be more than zero")
	}
	return nil
}

// String keeps a zero out of the help, where it would pass for the default.
func (p positive[T]) String() string {
	if *p.target == 0 {
		return ""
	}
	return p.Value.String()
}

func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

// setEnv takes NAME=VALUE, or NAME for the caller's own value. As with docker,
// a NAME that is not set is left out.
func setEnv(env *map[string]string) func(string) error {
	return func(text string) error {
		name, value, ok := strings.Cut(text, "=")
		if name == "" {
			return errors.New("want NAME=VALUE or NAME")
		}
		if !ok {
			value, ok = os.LookupEnv(name)
		}
		if ok {
			put(env, name, value)
		}
		return nil
	}
}

func setTag(tags *map[string]string) func(string) error {
	return func(text string) error {
		key, value, ok := strings.Cut(text, "=")
		if !ok || key == "" {
			return errors.New("want KEY=VALUE")
		}
		if _, given := (*tags)[key]; given {
			return fmt.Errorf("tag %q is given twice", key)
		}
		put(tags, key, value)
		return nil
	}
}

// setFile takes DEST=PATH, or a PATH that keeps its last element as its name.
func setFile(files *map[string]schemas.File) func(string) error {
	return func(text string) error {
		dest, from, named := strings.Cut(text, "=")
		if _, err := os.Stat(text); err == nil || !named {
			dest, from = filepath.Base(text), text
		}
		if dest == "" || from == "" {
			return errors.New("want PATH or DEST=PATH")
		}
		if strings.HasSuffix(dest, "/") && !isFolder(from) {
			dest += filepath.Base(from)
		}
		return addFile(files, dest, schemas.File{From: from})
	}
}

var taskFilePattern = regexp.MustCompile(`^(?:([^:]+)=)?([^:=]+):(.+)$`)

func setTaskFile(files *map[string]schemas.File) func(string) error {
	return func(text string) error {
		parts := taskFilePattern.FindStringSubmatch(text)
		if parts == nil {
			return errors.New("want ID:PATH or DEST=ID:PATH")
		}
		return addFile(files, cmp.Or(parts[1], path.Base(parts[3])), schemas.File{Task: parts[2], Path: parts[3]})
	}
}

func addFile(files *map[string]schemas.File, dest string, file schemas.File) error {
	if earlier, given := (*files)[dest]; given {
		return fmt.Errorf("%s is also named %s; use DEST=PATH", cmp.Or(earlier.From, earlier.Path), dest)
	}
	put(files, dest, file)
	return nil
}

func setConcurrency(c *schemas.Concurrency) func(string) error {
	return func(text string) (err error) {
		*c = schemas.Concurrency{Key: text, Limit: 1}
		if i := strings.LastIndexByte(text, '='); i >= 0 {
			c.Key = text[:i]
			c.Limit, err = strconv.Atoi(text[i+1:])
		}
		if err != nil || c.Key == "" || c.Limit < 1 {
			return errors.New("want KEY, or KEY=N with N at least 1")
		}
		return nil
	}
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func setRetryOnExit(codes *schemas.ExitCodes) func(string) error {
	return func(text string) error {
		if text == "true" || text == "false" {
			*codes = schemas.ExitCodes{Any: text == "true"}
			return nil
		}
		for word := range strings.SplitSeq(text, ",") {
			code, err := strconv.Atoi(strings.TrimSpace(word))
			if err != nil {
				return errors.New("want true, false or exit codes such as 1,75")
			}
			*codes = schemas.ExitCodes{Codes: append(codes.Codes, code)}
		}
		return nil
	}
}
