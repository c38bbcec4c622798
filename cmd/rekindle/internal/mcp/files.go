package mcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

// maxEdit bounds a file that is edited, since that happens in memory.
const maxEdit = 8 << 20

type fileTools struct {
	client *client.Client
	// Models call tools in parallel, and of two edits of one file at once only the last would hold.
	changing sync.Mutex
}

func (t *fileTools) addTo(server *sdk.Server) {
	add(server, &sdk.Tool{Name: "read_file", Annotations: reads,
		Description: "Read a text file in a sandbox. A long one comes in pages, each of which ends with the offset of the next."}, t.read)
	add(server, &sdk.Tool{Name: "write_file", Annotations: destroys,
		Description: "Create or replace a text file in a sandbox, and the folders that lead to it."}, t.write)
	add(server, &sdk.Tool{Name: "edit_file", Annotations: destroys,
		Description: "Replace an exact piece of text in a file in a sandbox. Nothing changes unless old_text occurs exactly once, or replace_all is set."}, t.edit)
	add(server, &sdk.Tool{Name: "list_files", Annotations: reads,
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
	return listed(t.client.Sandbox(args.Sandbox).ReadDir(ctx, args.Path))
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
	box := t.client.Sandbox(args.Sandbox)
	text, err := readWhole(ctx, box, args.Path)
	if err != nil {
		return "", err
	}
	count := strings.Count(text, args.Old)
	switch {
	case args.Old == "":
		return "", errors.New("old_text is empty; to write a whole file, use write_file")
	case count == 0:
		return "", fmt.Errorf("old_text is not in %s; read the file, and copy the text exactly", args.Path)
	case count > 1 && !args.All:
		return "", fmt.Errorf("old_text is in %s %d times; include more of the text around it, or set replace_all", args.Path, count)
	case len(text)+count*(len(args.New)-len(args.Old)) > maxEdit:
		return "", tooLarge(args.Path)
	}
	err = box.WriteFile(ctx, args.Path, strings.NewReader(strings.ReplaceAll(text, args.Old, args.New)))
	return fmt.Sprintf("replacements: %d", count), err
}

func readWhole(ctx context.Context, box *client.Sandbox, name string) (string, error) {
	file, err := box.OpenFile(ctx, name)
	if err != nil {
		return "", err
	}
	defer discard(file)
	data, err := io.ReadAll(io.LimitReader(file, maxEdit+1))
	if len(data) > maxEdit {
		return "", tooLarge(name)
	}
	return string(data), err
}

func tooLarge(name string) error {
	return fmt.Errorf("%s is or would be over %s, too large to edit; change it with run_command", name, schemas.Size(maxEdit))
}

// discard closes what was only read, and so has nothing to lose.
func discard(c io.Closer) { _ = c.Close() }
