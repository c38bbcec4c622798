package schemas

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"unicode/utf8"
)

// Linux's limits on a path and on each name in it.
const (
	maxPath     = 4095
	maxFileName = 255
)

var (
	// kernelFolders are not the task's to fill.
	kernelFolders = []string{"/dev", "/proc", "/sys", "/run/rekindle"}
	// volatileFolders start empty at every attempt.
	volatileFolders = []string{"/tmp", "/run", "/dev", "/proc", "/sys"}
)

func (t Task) checkFiles() error {
	names := sortedKeys(t.Files)
	byTarget := make(map[string]string, len(names))
	for _, name := range names {
		field, target := child("files", name), path.Clean(name)
		if err := cmp.Or(checkFilePath(field, name), t.Files[name].check(field, name)); err != nil {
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
			if other, found := byTarget[dir]; found && t.Files[other].isText() {
				return invalid(child("files", name), "lies under %s, which is a file", quote(other))
			}
		}
	}
	return nil
}

// parent is path.Dir for a clean path, without cleaning it again, and "" at the top.
func parent(name string) string { return name[:max(0, strings.LastIndexByte(name, '/'))] }

func (f File) isText() bool { return f.Blob == "" && f.From == "" }

func (f File) check(field, name string) error {
	switch {
	case f.Text != "" && !f.isText(), f.Blob != "" && f.From != "":
		return invalid(field, "takes only one of a text, a blob and a from")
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
