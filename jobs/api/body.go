package api

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/rekindle-vm/rekindle/schemas"
)

// documentTimeout bounds how long a slow sender can hold a buffer.
const documentTimeout = time.Minute

// unparsed gives a handler the request's body whatever its Content-Type, since
// curl calls everything a form.
type unparsed struct {
	w http.ResponseWriter
	r *http.Request
}

// Resolve implements [huma.Resolver].
func (b *unparsed) Resolve(ctx huma.Context) []error {
	b.r, b.w = humago.Unwrap(ctx)
	return nil
}

// document reads the whole body.
func (b *unparsed) document(limit schemas.Size) ([]byte, error) {
	tooLarge := problemf(http.StatusRequestEntityTooLarge, "the body is over %v; a task may take %v, and larger data goes in blobs",
		limit, schemas.Size(schemas.MaxTaskBytes))
	if b.r.ContentLength > int64(limit) {
		return nil, tooLarge
	}
	conn := http.NewResponseController(b.w)
	_ = conn.SetReadDeadline(time.Now().Add(documentTimeout)) // not every ResponseWriter has deadlines
	data, err := io.ReadAll(http.MaxBytesReader(b.w, b.r.Body, int64(limit)))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge
	}
	if err != nil {
		return nil, unreadable(err)
	}
	_ = conn.SetReadDeadline(time.Time{})
	return data, nil
}

// Read streams the body. Its errors blame the sender, not the server.
func (b *unparsed) Read(p []byte) (int, error) {
	n, err := b.r.Body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, unreadable(err)
	}
	return n, err
}

func unreadable(err error) error {
	return problemf(http.StatusBadRequest, "read the body: %v", err)
}

// malformed blames the sender for a parser's error.
func malformed(err error) error {
	if _, ok := errors.AsType[*schemas.FieldError](err); ok {
		return err
	}
	return problemf(http.StatusUnprocessableEntity, "%v", err)
}
