// Package executable finds a command, and explains why one did not start.
package executable

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/rekindle-vm/rekindle/guest/internal/account"
	"github.com/rekindle-vm/rekindle/guest/proto"
)

// The exit codes that shells and Docker give.
const (
	cannotExecute = 126
	notFound      = 127
)

// Find returns the file that a user would run by typing name in the folder dir.
func Find(name, searchPath, dir string, user account.Account) (string, error) {
	if strings.Contains(name, "/") {
		file := absolute(name, dir)
		info, err := os.Stat(file)
		switch {
		case err != nil:
			return "", failure(notFound, "command not found: %q does not exist%s", file, hint(name))
		case info.IsDir():
			return "", failure(cannotExecute, "cannot run %q: it is a folder", file)
		}
		return file, nil
	}
	denied := ""
	for _, folder := range filepath.SplitList(searchPath) {
		file := absolute(filepath.Join(folder, name), dir)
		info, err := os.Stat(file)
		switch {
		case err != nil || info.IsDir():
		case user.Can(info, 1):
			return file, nil
		case denied == "":
			denied = file
		}
	}
	if denied != "" {
		return "", Explain(denied, syscall.EACCES)
	}
	return "", failure(notFound, "command not found: %q is not on the image's PATH (%s)%s", name, searchPath, hint(name))
}

func absolute(name, dir string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

func hint(name string) string {
	if strings.Contains(name, " ") {
		return "; give each argument as an item of its own, or the whole command as one string"
	}
	return ""
}

// Explain turns the error from executing a file into one that names the cause.
func Explain(file string, err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	var cause string
	switch errno {
	case syscall.EACCES:
		cause = "permission denied: it is not executable by this user"
	case syscall.ENOENT:
		cause = missingInterpreter(head(file))
	case syscall.ENOEXEC:
		cause = wrongFormat(head(file))
	case syscall.E2BIG:
		cause = "the arguments and environment are too long: one may have 128 KiB"
	case syscall.EINVAL:
		cause = "an argument or variable holds a NUL byte"
	case syscall.EPERM, syscall.ELOOP, syscall.ENOTDIR, syscall.ELIBBAD:
		cause = errno.Error()
	default:
		return &fs.PathError{Op: "start", Path: file, Err: err}
	}
	return failure(cannotExecute, "cannot run %q: %s", file, cause)
}

// head returns the start of a file, or as much as can be read: it only serves
// to word an error.
func head(file string) []byte {
	f, err := os.Open(file)
	if err != nil {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(f, 64<<10))
	_ = f.Close()
	return data
}

func missingInterpreter(head []byte) string {
	if script, ok := bytes.CutPrefix(head, []byte("#!")); ok {
		line, _, _ := strings.Cut(string(script), "\n")
		name, _, _ := strings.Cut(strings.TrimLeft(line, " \t"), " ")
		if strings.HasSuffix(name, "\r") {
			return fmt.Sprintf("its interpreter %q is not in the image: the script has Windows line endings", name)
		}
		return fmt.Sprintf("its interpreter %q is not in the image", name)
	}
	if loader := elfLoader(head); loader != "" {
		return fmt.Sprintf("its interpreter %q is not in the image: it was linked for another C library or architecture", loader)
	}
	return "its interpreter is not in the image"
}

func wrongFormat(head []byte) string {
	if machine := elfMachine(head); machine != "" && machine != nativeMachine {
		return fmt.Sprintf("exec format error: it is built for the %s architecture, and this VM is %s", machine, nativeMachine)
	}
	return "exec format error: it is neither a Linux program nor a script that starts with #!"
}

func failure(code int, format string, args ...any) error {
	err := proto.Permanentf(format, args...)
	err.ExitCode = code
	return err
}
