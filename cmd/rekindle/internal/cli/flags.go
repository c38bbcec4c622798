package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rekindle-vm/rekindle/schemas"
)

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
		if earlier, given := (*files)[dest]; given {
			return fmt.Errorf("%s is also named %s; use DEST=PATH", earlier.From, dest)
		}
		put(files, dest, schemas.File{From: from})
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
