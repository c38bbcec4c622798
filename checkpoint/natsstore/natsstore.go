// Package natsstore keeps checkpoint objects in a JetStream stream, one subject
// each.
//
// It does not use JetStream's object store, which leaks cut-off uploads, keeps
// a tombstone for each delete, and so cannot delete once it is full.
package natsstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

// Stream is the name of the stream that holds checkpoints and blobs.
const Stream = "REKINDLE_CHUNKS"

// requestTimeout bounds each call: a request that a failing server drops gets no answer at all.
const requestTimeout = 20 * time.Second

// Config names and sizes the stream. A zero size leaves an existing stream as it is.
type Config struct {
	// Stream defaults to [Stream]. The subjects of REKINDLE_NAME start with rekindle.name.
	Stream   string
	Replicas int   // for a new stream, zero means 1
	MaxBytes int64 // for a new stream, zero means no limit
}

// Store is an object.Store.
type Store struct {
	js     jetstream.JetStream
	stream jetstream.Stream
	name   string
	// direct says that the stream served direct reads when it was opened.
	direct bool
}

func subjectPrefix(stream string) string {
	return strings.ToLower(strings.ReplaceAll(stream, "_", ".")) + "."
}

// Open creates the stream, or brings it in line with cfg.
func Open(ctx context.Context, js jetstream.JetStream, cfg Config) (*Store, error) {
	cfg.Stream = cmp.Or(cfg.Stream, Stream)
	stream, err := openStream(ctx, js, cfg)
	if err != nil {
		return nil, fmt.Errorf("open stream %s: %w", cfg.Stream, err)
	}
	return &Store{js: js, stream: stream, name: cfg.Stream, direct: stream.CachedInfo().Config.AllowDirect}, nil
}

func openStream(ctx context.Context, js jetstream.JetStream, cfg Config) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := js.Stream(ctx, cfg.Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = js.CreateStream(ctx, streamConfig(cfg))
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		stream, err = js.Stream(ctx, cfg.Stream) // another process was first
	}
	if err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	have, want := info.Config, info.Config
	want.Replicas, want.MaxBytes = cmp.Or(cfg.Replicas, have.Replicas), cmp.Or(cfg.MaxBytes, have.MaxBytes)
	want.AllowDirect = allowsDirect(want.Replicas)
	if want.Replicas == have.Replicas && want.MaxBytes == have.MaxBytes && want.AllowDirect == have.AllowDirect {
		return stream, nil
	}
	if want.MaxBytes > 0 && want.MaxBytes != have.MaxBytes && uint64(want.MaxBytes) < info.State.Bytes {
		// The server would make it fit by dropping the oldest objects.
		return nil, fmt.Errorf("it holds %d bytes, so it cannot shrink to %d: remove tasks first", info.State.Bytes, want.MaxBytes)
	}
	return js.UpdateStream(ctx, want)
}

func streamConfig(cfg Config) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:              cfg.Stream,
		Subjects:          []string{subjectPrefix(cfg.Stream) + ">"},
		Storage:           jetstream.FileStorage,
		Replicas:          cfg.Replicas,
		MaxBytes:          cfg.MaxBytes,
		Discard:           jetstream.DiscardNew,
		MaxMsgsPerSubject: 1, // a repeated Put replaces the first
		AllowDirect:       allowsDirect(cfg.Replicas),
	}
}

// allowsDirect is false where a replica that lags could answer. A direct read has no base64, and takes half the time.
func allowsDirect(replicas int) bool { return replicas <= 1 }

// Put implements object.Store.
func (s *Store) Put(ctx context.Context, name string, data []byte) error {
	return s.request(ctx, "put", name, func(ctx context.Context, subject string) error {
		_, err := s.js.Publish(ctx, subject, data)
		if isFull(err) {
			return fmt.Errorf("%w: %w", object.ErrFull, err)
		}
		return err
	})
}

// Get implements object.Store.
func (s *Store) Get(ctx context.Context, name string) (data []byte, err error) {
	err = s.request(ctx, "get", name, func(ctx context.Context, subject string) error {
		if s.direct {
			if data, err = s.getDirect(ctx, subject); !errors.Is(err, nats.ErrNoResponders) { // as when it has been given replicas since
				return err
			}
		}
		reply, err := s.js.Conn().RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.MSG.GET."+s.name, fmt.Appendf(nil, `{"last_by_subj":%q}`, subject))
		if err == nil {
			data, err = messageData(reply.Data)
		}
		return err
	})
	return data, err
}

func (s *Store) getDirect(ctx context.Context, subject string) ([]byte, error) {
	reply, err := s.js.Conn().RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"DIRECT.GET."+s.name+"."+subject, nil)
	if err != nil {
		return nil, err
	}
	switch status := reply.Header.Get("Status"); status {
	case "":
		return reply.Data, nil
	case "404":
		return nil, object.ErrNotFound
	default:
		return nil, fmt.Errorf("status %s: %s", status, reply.Header.Get("Description"))
	}
}

// messageData reads JetStream's reply. It cuts the data out first, since encoding/json
// takes five times as long over it as base64 does, and would be most of a restore.
func messageData(reply []byte) ([]byte, error) {
	if _, rest, found := bytes.Cut(reply, []byte(`"data":"`)); found {
		encoded, _, _ := bytes.Cut(rest, []byte(`"`))
		return base64.StdEncoding.AppendDecode(nil, encoded)
	}
	var empty struct{ Error *jetstream.APIError }
	switch err := json.Unmarshal(reply, &empty); {
	case err != nil || empty.Error == nil:
		return nil, err
	case empty.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound:
		return nil, object.ErrNotFound
	}
	return nil, empty.Error
}

// Delete implements object.Store. A purge writes no message, so it needs no room.
func (s *Store) Delete(ctx context.Context, name string) error {
	return s.request(ctx, "delete", name, func(ctx context.Context, subject string) error {
		return s.stream.Purge(ctx, jetstream.WithPurgeSubject(subject))
	})
}

// List implements object.Store. It reads the stream's index of subjects, and no message.
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		subjects, err := s.subjects(ctx, prefix)
		if err != nil {
			yield("", fmt.Errorf("list objects: %w", err))
			return
		}
		for subject := range subjects {
			if !yield(strings.TrimPrefix(subject, subjectPrefix(s.name)), nil) {
				return
			}
		}
	}
}

func (s *Store) subjects(ctx context.Context, prefix string) (map[string]uint64, error) {
	if err := object.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	return Subjects(ctx, s.js.Conn(), s.name, subjectPrefix(s.name)+prefix+">")
}

func (s *Store) request(ctx context.Context, op, name string, call func(ctx context.Context, subject string) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := cmp.Or(object.CheckName(name), ctx.Err())
	if err == nil {
		err = call(ctx, subjectPrefix(s.name)+name)
	}
	if err != nil {
		return fmt.Errorf("%s object %s: %w", op, name, err)
	}
	return nil
}

// isFull reports whether the stream, its account or its server is out of room.
func isFull(err error) bool {
	const (
		accountResourcesExceeded = 10002
		insufficientResources    = 10023
		storageResourcesExceeded = 10047
		storeFailed              = 10077
	)
	apiErr, ok := errors.AsType[*jetstream.APIError](err)
	if !ok {
		return false
	}
	switch apiErr.ErrorCode {
	case accountResourcesExceeded, insufficientResources, storageResourcesExceeded:
		return true
	case storeFailed:
		return strings.Contains(apiErr.Description, "maximum bytes exceeded") || strings.Contains(apiErr.Description, "no space left")
	}
	return false
}
