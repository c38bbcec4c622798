package session

import (
	"bytes"
	"encoding/json"
	"net/http"

	"github.com/rekindle-vm/rekindle/guest/proto"
	"github.com/rekindle-vm/rekindle/runner/internal/secrets"
	"github.com/rekindle-vm/rekindle/schemas"
)

// maxEdit bounds a file that is edited, since that happens in memory.
const maxEdit = 8 << 20

// editFile serves callers that may see a file only masked, and so cannot write it back.
func (s *Session) editFile(w http.ResponseWriter, r *http.Request) error {
	name, err := pathOf(r)
	if err != nil {
		return err
	}
	edit, err := readEdit(w, r)
	if err != nil {
		return err
	}
	s.editing.Lock()
	defer s.editing.Unlock()
	file := &wholeFile{path: name}
	if err := s.box.Get(r.Context(), name, false, file); err != nil {
		return err
	}
	edited, count, err := file.edit(edit, s.cfg.Mask)
	if err != nil {
		return err
	}
	if err := s.box.PutFile(r.Context(), name, nil, bytes.NewReader(edited)); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, schemas.EditResult{Replacements: count})
}

func readEdit(w http.ResponseWriter, r *http.Request) (edit schemas.Edit, _ error) {
	body, err := readBody(w, r)
	if err != nil {
		return edit, err
	}
	dec := json.NewDecoder(bytes.NewReader(body))
	dec.DisallowUnknownFields()
	if err := dec.Decode(&edit); err != nil {
		return edit, refusef(http.StatusUnprocessableEntity, `the body is JSON such as {"old_text": "a", "new_text": "b"}: %v`, err)
	}
	if edit.Old == "" {
		return edit, refusef(http.StatusUnprocessableEntity, "old_text is empty; to replace all of a file, write it")
	}
	return edit, nil
}

// wholeFile receives a file that is small enough to edit.
type wholeFile struct {
	path string
	data []byte
}

func (f *wholeFile) Begin(entry proto.Entry) error {
	if entry.Mode.IsDir() {
		return refusef(http.StatusConflict, "%s is a folder", f.path)
	}
	return nil
}

func (f *wholeFile) Entry(proto.Entry) error { return proto.Violationf("an entry outside a listing") }

func (f *wholeFile) Write(p []byte) (int, error) {
	if len(f.data)+len(p) > maxEdit {
		return 0, f.tooLarge()
	}
	f.data = append(f.data, p...)
	return len(p), nil
}

func (f *wholeFile) tooLarge() error {
	return refusef(http.StatusRequestEntityTooLarge, "%s is or would be over %s, too large to edit; change it with a command", f.path, schemas.Size(maxEdit))
}

// edit looks only between the secrets, or whether a text occurs would give them away letter by letter.
func (f *wholeFile) edit(e schemas.Edit, mask secrets.Mask) (edited []byte, count int, _ error) {
	from, to := []byte(e.Old), []byte(e.New)
	for text, secret := range mask.Split(f.data) {
		if !secret {
			count += bytes.Count(text, from)
		}
	}
	switch {
	case count == 0 && bytes.Contains(mask.Bytes(f.data), from):
		return nil, 0, refusef(http.StatusConflict, "old_text takes in a masked secret, which an edit leaves alone; edit the text before it and after it, or use a command")
	case count == 0:
		return nil, 0, refusef(http.StatusConflict, "old_text is not in %s; read the file, and copy the text exactly", f.path)
	case count > 1 && !e.All:
		return nil, 0, refusef(http.StatusConflict, "old_text is in %s %d times; include more of the text around it, or set replace_all", f.path, count)
	case len(f.data)+count*(len(to)-len(from)) > maxEdit:
		return nil, 0, f.tooLarge()
	}
	for text, secret := range mask.Split(f.data) {
		if !secret {
			text = bytes.ReplaceAll(text, from, to)
		}
		edited = append(edited, text...)
	}
	return edited, count, nil
}
