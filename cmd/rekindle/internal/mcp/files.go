package mcp

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

type fileTools struct {
	client *client.Client
	// Models call tools in parallel, and an edit must not undo a write that comes while it runs.
	changing sync.Mutex
}

func (t *fileTools) addTo(server *sdk.Server) {
	add(server, &sdk.Tool{Name: "read_file", Annotations: readOnly,
		Description: "Read a text file in a sandbox. A long one comes in pages, each of which ends with the offset of the next. A secret's value shows as ***: to keep it, change such a file with edit_file."}, t.read)
	add(server, &sdk.Tool{Name: "write_file", Annotations: destructive,
		Description: "Create or replace a text file in a sandbox, and the folders that lead to it."}, t.write)
	add(server, &sdk.Tool{Name: "edit_file", Annotations: destructive,
		Description: "Replace an exact piece of text in a file in a sandbox. Nothing changes unless old_text occurs exactly once, or replace_all is set."}, t.edit)
	add(server, &sdk.Tool{Name: "list_files", Annotations: readOnly,
		Description: "List one folder in a sandbox. Folders end in a slash. To search a tree, run find or grep with run_command."}, t.list)
}

type pathArgs struct {
	Path string `json:"path" jsonschema:"An absolute path, such as /workspace/main.py."`
}

type pageArgs struct {
	pathArgs
	Offset int64 `json:"offset,omitempty" jsonschema:"The byte to start at, to go on reading a long file."`
}

type readArgs struct {
	sandboxArgs
	pageArgs
}

func (t *fileTools) read(ctx context.Context, args readArgs) (string, error) {
	if err := checkPath(args.Path); err != nil {
		return "", err
	}
	file, err := t.client.Sandbox(args.Sandbox).OpenFile(ctx, args.Path)
	if err != nil {
		return "", err
	}
	defer discard(file)
	return page(file, args.Offset)
}

type fileArgs struct {
	sandboxArgs
	pathArgs
}

func (t *fileTools) list(ctx context.Context, args fileArgs) (string, error) {
	if err := checkPath(args.Path); err != nil {
		return "", err
	}
	return describeEntries(t.client.Sandbox(args.Sandbox).ReadDir(ctx, args.Path))
}

type writeArgs struct {
	fileArgs
	Content string `json:"content" jsonschema:"All of the file's new text."`
}

func (t *fileTools) write(ctx context.Context, args writeArgs) (string, error) {
	if err := checkPath(args.Path); err != nil {
		return "", err
	}
	t.changing.Lock()
	defer t.changing.Unlock()
	err := t.client.Sandbox(args.Sandbox).WriteFile(ctx, args.Path, strings.NewReader(args.Content))
	return fmt.Sprintf("wrote %d bytes", len(args.Content)), err
}

type editArgs struct {
	fileArgs
	Old string `json:"old_text" jsonschema:"The text to replace, exactly as the file has it, white space included."`
	New string `json:"new_text" jsonschema:"What to put in its place. Empty deletes it."`
	All bool   `json:"replace_all,omitempty" jsonschema:"Replace every occurrence."`
}

func (t *fileTools) edit(ctx context.Context, args editArgs) (string, error) {
	if err := checkPath(args.Path); err != nil {
		return "", err
	}
	t.changing.Lock()
	defer t.changing.Unlock()
	// The runner makes the edit, since the text that this process can read is masked.
	count, err := t.client.Sandbox(args.Sandbox).EditFile(ctx, args.Path, schemas.Edit{Old: args.Old, New: args.New, All: args.All})
	return fmt.Sprintf("replacements: %d", count), err
}

// discard closes what was only read, and so has nothing to lose.
func discard(c io.Closer) { _ = c.Close() }
