package vm

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
	"github.com/rekindle-vm/rekindle/schemas"
)

// maxEdit bounds a file that is edited, since that happens in memory.
const maxEdit = 8 * schemas.MiB

// EditError says why an edit does not apply to its file, which is left as it was.
type EditError struct {
	Message  string
	TooLarge bool
}

func (e *EditError) Error() string { return e.Message }

func mismatchf(format string, args ...any) error {
	return &EditError{Message: fmt.Sprintf(format, args...)}
}

func tooLargeToEdit(path string) error {
	return &EditError{fmt.Sprintf("%s is or would be over %s, too large to edit; change it with a command", path, maxEdit), true}
}

// Edit replaces text in a file, and returns how often. It serves callers that may see
// the file only masked, and so cannot write it back.
func (v *VM) Edit(ctx context.Context, path string, edit schemas.Edit) (count int, _ error) {
	release, err := v.takeSlot() // which bounds the edits that wait
	if err != nil {
		return 0, err
	}
	select {
	case v.editing <- struct{}{}:
		release()
		defer func() { <-v.editing }()
	case <-ctx.Done():
		release()
		return 0, ctx.Err()
	}
	data, err := v.readToEdit(ctx, path)
	if err != nil {
		return 0, err
	}
	if data, count, err = replace(path, data, edit, v.config.Mask); err != nil {
		return 0, err
	}
	return count, v.PutFile(ctx, path, nil, bytes.NewReader(data))
}

func (v *VM) readToEdit(ctx context.Context, path string) ([]byte, error) {
	file, err := v.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // It never fails.
	if file.Info.IsDir() {
		return nil, mismatchf("%s is a folder", path)
	}
	data, err := io.ReadAll(io.LimitReader(file, int64(maxEdit)+1))
	if len(data) > int(maxEdit) {
		return nil, tooLargeToEdit(path)
	}
	return data, err
}

// replace looks only between the secrets, or whether a text occurs would give them away letter by letter.
func replace(path string, data []byte, e schemas.Edit, mask secrets.Mask) (edited []byte, count int, _ error) {
	from, to := []byte(e.Old), []byte(e.New)
	for text, secret := range mask.Split(data) {
		if !secret {
			count += bytes.Count(text, from)
		}
	}
	switch {
	case count == 0 && bytes.Contains(mask.Bytes(data), from):
		return nil, 0, mismatchf("old_text takes in a masked secret, which an edit leaves alone; edit the text before it and after it, or use a command")
	case count == 0:
		return nil, 0, mismatchf("old_text is not in %s; read the file, and copy the text exactly", path)
	case count > 1 && !e.All:
		return nil, 0, mismatchf("old_text is in %s %d times; include more of the text around it, or set replace_all", path, count)
	case len(data)+count*(len(to)-len(from)) > int(maxEdit):
		return nil, 0, tooLargeToEdit(path)
	}
	for text, secret := range mask.Split(data) {
		if !secret {
			text = bytes.ReplaceAll(text, from, to)
		}
		edited = append(edited, text...)
	}
	return edited, count, nil
}
