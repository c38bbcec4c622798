package research

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
)

// Config is what a run finds around it.
type Config struct {
	// URLs, if any, replace those of the task's input.
	URLs []string
	// RunDir holds input.json, state and api.sock.
	RunDir string
	// Workspace receives the pages and the report.
	Workspace string
	Attempt   int
	Log       io.Writer
}

// state is what a checkpoint holds beside the files. The two are committed as
// one, so the first Done pages are always there to be read back.
type state struct {
	Done int `json:"done"`
}

type reader struct {
	Config
	input Input
	task  *taskAPI
	held  [][]byte
}

// Run reads the pages that no earlier attempt has checkpointed, then writes the
// report and the task's result.
func Run(ctx context.Context, cfg Config) error {
	input, err := loadInput(cfg.RunDir, cfg.URLs)
	if err != nil {
		return err
	}
	r := &reader{Config: cfg, input: input, task: newTaskAPI(cfg.RunDir)}
	defer r.task.close()
	defer runtime.KeepAlive(r) // or the collector would mend the leak that HoldPages asks for

	pages, err := r.resume()
	if err != nil {
		return err
	}
	for _, url := range input.URLs[len(pages):] {
		page, err := r.step(ctx, len(pages)+1, url)
		if err != nil {
			return err
		}
		pages = append(pages, page)
	}
	report := newReport(pages)
	if err := report.save(cfg.Workspace); err != nil {
		return err
	}
	r.logf("wrote %s", filepath.Join(cfg.Workspace, MarkdownReport))
	return r.task.put(ctx, "result", report.Summary)
}

// resume returns the pages of earlier attempts.
func (r *reader) resume() ([]Page, error) {
	var saved state
	if err := readOptionalJSON(filepath.Join(r.RunDir, "state"), &saved); err != nil {
		return nil, err
	}
	if saved.Done < 0 || saved.Done > len(r.input.URLs) {
		return nil, fmt.Errorf("resume: the checkpoint is at page %d of a list of %d", saved.Done, len(r.input.URLs))
	}
	pages := make([]Page, saved.Done)
	for i := range pages {
		if err := readJSON(r.pagePath(i+1, ".json"), &pages[i]); err != nil {
			return nil, fmt.Errorf("resume: %w; persist must include %s", err, r.Workspace)
		}
	}
	if saved.Done > 0 {
		r.logf("resuming after page %d", saved.Done)
	}
	return pages, os.MkdirAll(filepath.Join(r.Workspace, "pages"), 0o755)
}

// step reads one page and saves it.
func (r *reader) step(ctx context.Context, number int, url string) (Page, error) {
	page := Page{Number: number, URL: url, Attempt: r.Attempt}
	doc, err := r.read(ctx, &page)
	switch {
	case ctx.Err() != nil: // we are being stopped, which says nothing about the page
		return page, context.Cause(ctx)
	case err != nil:
		page.Error = err.Error()
		r.logf("page %d: %s: %v", number, url, err)
	default:
		page.describe(doc)
		r.logf("page %d: %s: %d bytes, %d words", number, url, page.Bytes, page.Words)
		if err := os.WriteFile(r.pagePath(number, ".txt"), []byte(doc.text()), 0o644); err != nil {
			return page, err
		}
	}
	if err := writeJSON(r.pagePath(number, ".json"), page); err != nil {
		return page, err
	}
	if r.input.Checkpoint {
		if err := r.task.put(ctx, "checkpoint", state{Done: number}); err != nil {
			return page, err
		}
	}
	return page, r.task.put(ctx, "progress", progress{Done: number, Total: len(r.input.URLs), Message: page.label()})
}

func (r *reader) read(ctx context.Context, page *Page) (document, error) {
	body, contentType, err := fetch(ctx, page.URL, r.input.WaitWhileBusy)
	if err != nil {
		return document{}, err
	}
	page.Bytes = len(body)
	if r.input.HoldPages {
		r.held = append(r.held, body)
	}
	return extract(body, contentType)
}

func (r *reader) pagePath(number int, extension string) string {
	return filepath.Join(r.Workspace, "pages", fmt.Sprintf("%04d%s", number, extension))
}

func (r *reader) logf(format string, args ...any) {
	_, _ = fmt.Fprintf(r.Log, format+"\n", args...) // the work matters more than its log
}
