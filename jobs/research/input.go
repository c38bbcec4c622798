package research

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Input is the task's input.
type Input struct {
	URLs []string `json:"urls"`
	// HoldPages keeps every raw page in memory until the process ends, as an
	// agent does that appends all it has read to its context.
	HoldPages bool `json:"hold_pages,omitempty"`
	// Checkpoint commits a checkpoint after each page.
	Checkpoint bool `json:"checkpoint,omitempty"`
	// WaitWhileBusy asks a site again each second, for as long as it answers 503.
	WaitWhileBusy bool `json:"wait_while_busy,omitempty"`
}

func loadInput(runDir string, urls []string) (Input, error) {
	var input Input
	if err := readOptionalJSON(filepath.Join(runDir, "input.json"), &input); err != nil {
		return Input{}, fmt.Errorf(`%w; the input is {"urls": [...], "checkpoint": false, "hold_pages": false, "wait_while_busy": false}`, err)
	}
	if len(urls) == 0 {
		urls = input.URLs
	}
	if input.URLs = cleanURLs(urls); len(input.URLs) == 0 {
		return Input{}, errors.New(`no URLs: give them as arguments, or as the input {"urls": [...]}`)
	}
	return input, nil
}

// cleanURLs drops blanks and repeats, and takes a bare host name for HTTPS.
func cleanURLs(urls []string) []string {
	var clean []string
	seen := map[string]bool{}
	for _, url := range urls {
		if url = strings.TrimSpace(url); url == "" {
			continue
		}
		if !strings.Contains(url, "://") {
			url = "https://" + url
		}
		if !seen[url] {
			seen[url] = true
			clean = append(clean, url)
		}
	}
	return clean
}

func readJSON(path string, v any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	if err := dec.Decode(v); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

// readOptionalJSON leaves v alone if the file is absent or empty.
func readOptionalJSON(path string, v any) error {
	if err := readJSON(path, v); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func writeJSON(path string, v any) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}
