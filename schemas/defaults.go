package schemas

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"time"
)

// WithDefaults returns t with every unset field that has a fixed default filled
// in. It leaves the id, and the fields that come from the image, as they are.
func (t Task) WithDefaults() Task {
	t.VCPUs = cmp.Or(t.VCPUs, 1)
	t.Disk = cmp.Or(t.Disk, 8*GiB)
	t.Memory = cmp.Or(t.Memory, 512*MiB)
	t.MaxMemory = cmp.Or(t.MaxMemory, 4*min(t.Memory, maxMemory/4))
	t.OnOOM = cmp.Or(t.OnOOM, OOMTask)
	t.Timeout = cmp.Or(t.Timeout, Duration(day))
	t.StopGracePeriod = cmp.Or(t.StopGracePeriod, new(Duration(30*time.Second)))
	t.Retries = cmp.Or(t.Retries, new(3))
	t.Persist = t.Persist.clean()
	t.Owner = cmp.Or(t.Owner, "default")
	t.Queue = cmp.Or(t.Queue, "default")
	return t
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

// With returns t changed by o, with MaxMemory raised to Memory if it is lower.
func (t Task) With(o Overrides) Task {
	t.Image = cmp.Or(o.Image, t.Image)
	t.Timeout = cmp.Or(o.Timeout, t.Timeout)
	t.Memory = cmp.Or(o.Memory, t.Memory)
	if t.MaxMemory = cmp.Or(o.MaxMemory, t.MaxMemory); t.MaxMemory != 0 {
		t.MaxMemory = max(t.MaxMemory, t.WithDefaults().Memory)
	}
	if len(o.Env) > 0 {
		env := make(map[string]string, len(t.Env)+len(o.Env))
		maps.Copy(env, t.Env)
		maps.Copy(env, o.Env)
		t.Env = env
	}
	return t
}

// Equal reports whether t and other are the same task once defaults are filled
// in. The layout of the input and the order of its keys do not count.
func (t Task) Equal(other Task) bool {
	a, errA := t.WithDefaults().generic()
	b, errB := other.WithDefaults().generic()
	return errA == nil && errB == nil && reflect.DeepEqual(a, b)
}

// generic returns t as plain maps and lists, with numbers as written.
func (t Task) generic() (value any, err error) {
	data, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	err = dec.Decode(&value)
	return value, err
}

// Blobs returns, sorted and once each, the digests of the uploads that t uses:
// its files, and an image written "blob:sha256:HEX".
func (t Task) Blobs() []string {
	var digests []string
	if digest, ok := strings.CutPrefix(t.Image, "blob:"); ok {
		digests = append(digests, digest)
	}
	for _, file := range t.Files {
		if file.Blob != "" {
			digests = append(digests, file.Blob)
		}
	}
	slices.Sort(digests)
	return slices.Compact(digests)
}

// Match reports whether an exit with this code is selected. 0 never is.
func (e ExitCodes) Match(code int) bool {
	return code != 0 && (e.Any || slices.Contains(e.Codes, code))
}
