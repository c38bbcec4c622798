package api

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/rekindle-vm/rekindle/jobs/budget"
	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	// transferTimeout bounds how long a client that sends or reads slowly can hold a buffer.
	transferTimeout = time.Minute
	// budgetTimeout is how long a request waits for memory.
	budgetTimeout = 20 * time.Second
)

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

// ParseBody reads a request's whole body and parses it, within the process's
// memory budgets. It is for a single document, which is small once it is parsed.
func ParseBody[T any](w http.ResponseWriter, r *http.Request, limit schemas.Size, parse func([]byte) (T, error)) (value T, err error) {
	body, release, err := readBody(w, r, limit)
	if err != nil {
		return value, err
	}
	defer release()
	if value, err = parse(body); err != nil {
		return value, malformed(err)
	}
	return value, nil
}

// readBody returns a body, once there is memory to parse it. A small body never
// waits, and a sender who stalls within its first bytes holds no budget.
func readBody(w http.ResponseWriter, r *http.Request, limit schemas.Size) (_ []byte, release func(), err error) {
	tooLarge := Problemf(http.StatusRequestEntityTooLarge, "the body is over %v; a task or a command may take %v, and larger data goes in files",
		limit, schemas.Size(schemas.MaxTaskBytes))
	size := schemas.Size(r.ContentLength)
	if size > limit {
		return nil, nil, tooLarge
	} else if size < 0 {
		size = limit
	}
	var body bytes.Buffer
	if err := receive(w, r, &body, budget.Small); err != nil {
		return nil, nil, err
	}
	if body.Len() == int(budget.Small) {
		release, err := reserve(r, budget.Bodies, size)
		if err != nil {
			_ = receive(w, r, io.Discard, size) // many clients read no answer until they have sent it all
			return nil, nil, err
		}
		defer release()
		body.Grow(int(size-budget.Small) + 2*bytes.MinRead)
		if err := receive(w, r, &body, size-budget.Small+1); err != nil {
			return nil, nil, err
		}
	}
	if body.Len() > int(limit) {
		return nil, nil, tooLarge
	}
	release, err = reserve(r, budget.Parsing, schemas.ParseCost(body.Bytes()))
	return body.Bytes(), release, err
}

// receive reads up to n more bytes of the body.
func receive(w http.ResponseWriter, r *http.Request, body io.Writer, n schemas.Size) error {
	conn := http.NewResponseController(w)
	_ = conn.SetReadDeadline(time.Now().Add(transferTimeout)) // not every ResponseWriter has deadlines
	if _, err := io.Copy(body, io.LimitReader(r.Body, int64(n))); err != nil {
		return unreadable(err)
	}
	_ = conn.SetReadDeadline(time.Time{})
	return nil
}

// reserve takes from the caller's share of a budget. Each owner has a share, and
// so does each address from which administrators call.
func reserve(r *http.Request, from *budget.Budget, n schemas.Size) (release func(), err error) {
	client, restricted := OwnerOf(r.Context())
	if !restricted {
		client, _, _ = net.SplitHostPort(r.RemoteAddr)
	}
	ctx, cancel := context.WithTimeout(r.Context(), budgetTimeout)
	defer cancel()
	if release, err = from.Reserve(ctx, client, n); err != nil {
		return nil, Problemf(http.StatusServiceUnavailable, "other large bodies hold the memory that this one needs; try again, or send fewer at once")
	}
	return release, nil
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
	return Problemf(http.StatusBadRequest, "read the body: %v", err)
}

// malformed blames the sender for a parser's error.
func malformed(err error) error {
	if _, ok := errors.AsType[*schemas.FieldError](err); ok {
		return err
	}
	return Problemf(http.StatusUnprocessableEntity, "%v", err)
}
