package schemas

import (
	"cmp"
	_ "crypto/sha256" // name.ParseReference accepts only digests whose hash is linked in
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-containerregistry/pkg/name"
)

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

func checkImage(image string) error {
	if err := checkText("image", image, maxPath); err != nil {
		return err
	}
	switch scheme, rest, found := strings.Cut(image, ":"); {
	case image == "":
		return invalid("image", "is required, for example python:3.13-slim")
	case found && scheme == "blob":
		if !digestPattern.MatchString(rest) {
			return invalid("image", "%s %s", quote(rest), digestRule)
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

// checkProcess checks the fields that shape the task's process.
func (t Task) checkProcess() error {
	if t.User != "" && (!utf8.ValidString(t.User) || !userPattern.MatchString(t.User)) {
		return invalid("user", "%s is not NAME, UID, NAME:GROUP or UID:GID", quote(t.User))
	}
	if t.Workdir != "" {
		if err := checkAbsolute("workdir", t.Workdir); err != nil {
			return err
		}
	}
	return cmp.Or(checkArguments("command", t.Command), checkArguments("entrypoint", t.Entrypoint), t.checkEnv(), t.checkSecrets())
}

func checkArguments(field string, args []string) error {
	for i, arg := range args {
		if err := checkText(element(field, i), arg, maxArgument); err != nil {
			return err
		}
	}
	return nil
}

func (t Task) checkEnv() error {
	for _, key := range sortedKeys(t.Env) {
		field := child("env", key)
		if !envPattern.MatchString(key) {
			return invalid(field, `a variable needs a name, with no "=", space or control character`)
		}
		if err := cmp.Or(checkReserved(field, key), checkText(field, key+"="+t.Env[key], maxArgument)); err != nil {
			return err
		}
	}
	return nil
}

func (t Task) checkSecrets() error {
	for i, secret := range t.Secrets {
		field := element("secrets", i)
		if !secretPattern.MatchString(secret) {
			// The text is not repeated: people paste the secret itself here.
			return invalid(field, "must be a secret's name, not its value: up to 128 letters, digits and _, with no digit first")
		}
		if _, set := t.Env[secret]; set {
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

func checkTags(tags map[string]string) error {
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
