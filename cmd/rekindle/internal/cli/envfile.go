package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rekindle-vm/rekindle/schemas"
)

const maxEnvFile = 4 * schemas.MiB

func setEnvFile(env *map[string]string) func(string) error {
	return func(path string) error {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer discard(f)
		text, err := readText(f, int64(maxEnvFile)+1)
		switch {
		case err != nil:
			return err
		case len(text) > int(maxEnvFile):
			return fmt.Errorf("the file is over %v", maxEnvFile)
		}
		vars, err := parseDotenv(string(text))
		for name, value := range vars {
			put(env, name, value)
		}
		return err
	}
}

// readText reads up to limit bytes of UTF-8, from that or from whatever a byte-order mark announces.
func readText(r io.Reader, limit int64) ([]byte, error) {
	return io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), limit))
}

// The parser would expand each $, which changes passwords, and misses a comment
// that follows a tab, a no-break space or an empty value. Markers are inserted to avoid both,
// and are then removed from the values. Unicode reserves both characters for such use.
const dollarMark, commentMark = "\ufdd0", "\ufdd1"

var (
	addMarks     = strings.NewReplacer("$", dollarMark, "\t#", "\t #"+commentMark, "\u00a0#", "\u00a0 #"+commentMark, "\r\n", "\n", "\r", "\n")
	removeMarks  = strings.NewReplacer(dollarMark, "$", " #"+commentMark, "#", commentMark, "")
	emptyComment = regexp.MustCompile(`=([ \t\xa0]+#)`)

	// dotenvError is the part of the parser's errors that quotes nothing from the file.
	dotenvError = regexp.MustCompile(`^line \d+: [a-z ]*[a-z]`)
)

// parseDotenv returns errors that show no value, since any may be a secret.
func parseDotenv(text string) (map[string]string, error) {
	if !utf8.ValidString(text) || strings.ContainsAny(text, "\x00"+dollarMark+commentMark) {
		return nil, errors.New("this is not UTF-8 text; save the file as UTF-8")
	}
	text = emptyComment.ReplaceAllString(addMarks.Replace(text+"\n"), "="+commentMark+"$1")
	alone := map[string]bool{}
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) == 1 || len(words) == 2 && words[0] == "export" {
			alone[words[len(words)-1]] = true
		}
	}
	// The parser takes a word after a closing quote for a name to look up.
	stray := false
	vars, err := dotenv.UnmarshalWithLookup(text, func(name string) (string, bool) {
		stray = stray || !alone[name]
		return os.LookupEnv(name)
	})
	if err != nil {
		return nil, explainDotenv(err, text)
	} else if stray {
		return nil, errors.New("a value goes on after its closing quote; put all of it in the other kind of quotes")
	}
	for name, value := range vars {
		vars[name] = removeMarks.Replace(value)
	}
	return vars, nil
}

func explainDotenv(err error, text string) error {
	// The parser gives the line where it stopped looking for the closing quote.
	if _, value, open := strings.Cut(err.Error(), ": unterminated quoted value "); open {
		before := text[:max(strings.LastIndex(text, value+"\n"), 0)]
		return fmt.Errorf("line %d: the closing quote is missing", strings.Count(before, "\n")+1)
	}
	return fmt.Errorf("%s; want NAME=VALUE", dotenvError.FindString(err.Error()))
}
