package queue

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rekindle-vm/rekindle/schemas"
)

const (
	submitStream = "REKINDLE_SUBMIT"
	workStream   = "REKINDLE_WORK"

	// maxEvents caps a task's events. The newest are kept.
	maxEvents = 20_000
	// maxConsumers replaces NATS's default of 1,000, for users who follow tasks with consumers of their own.
	maxConsumers = 100_000
)

// streamSpec is a stream, and its percentage of the storage. Each stream has its own
// reserved space, so that a full one cannot keep the others from draining.
type streamSpec struct {
	percent int64
	config  jetstream.StreamConfig
}

// ChunksPercent is the storage that these streams leave for checkpoints.
const ChunksPercent = 86

// Every stream refuses when full. JetStream's default is to drop the oldest message,
// whatever its owner. Events and output skip the sync, and are read without consumers.
var (
	submitSpec = streamSpec{1, jetstream.StreamConfig{
		Name: submitStream, Subjects: []string{schemas.SubmitSubject, schemas.SignalSubject("*", "*"), schemas.ScheduleSubject + ">"},
		Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew,
	}}
	workSpec = streamSpec{3, jetstream.StreamConfig{
		Name: workStream, Subjects: []string{"rekindle.work.>"},
		Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew,
	}}
	eventsSpec = streamSpec{3, jetstream.StreamConfig{
		Name: schemas.ProgressStream, Subjects: []string{schemas.ProgressSubject("*"), schemas.RejectedSubject},
		Discard: jetstream.DiscardNew, MaxMsgsPerSubject: maxEvents,
		PersistMode: jetstream.AsyncPersistMode, AllowDirect: true, MaxConsumers: maxConsumers,
	}}
	logsSpec = streamSpec{7, jetstream.StreamConfig{
		Name: schemas.LogsStream, Subjects: []string{schemas.LogsSubject("*")},
		Discard:     jetstream.DiscardNew,
		PersistMode: jetstream.AsyncPersistMode, AllowDirect: true, MaxConsumers: maxConsumers,
	}}
)

// Sizing says how large and how replicated the streams are. Zero fields leave
// existing streams as they are, and suit new ones to the server.
type Sizing struct {
	// Storage is the total that the streams reserve.
	Storage  int64
	Replicas int
}

const (
	defaultStorage = 32 << 30
	smallestStream = 16 << 20
)

// Provision makes sure that a stream exists, with its percentage of the storage.
// It calls apply to create the stream or to change it, if either is needed.
func (s Sizing) Provision(ctx context.Context, js jetstream.JetStream, name string, percent int64, apply func(maxBytes int64, replicas int) error) error {
	maxBytes, replicas := int64(defaultStorage)/100*percent, 1
	if js.Conn().ConnectedClusterName() != "" {
		replicas = 3
	}
	stream, err := js.Stream(ctx, name)
	exists := err == nil
	if exists {
		maxBytes, replicas = stream.CachedInfo().Config.MaxBytes, stream.CachedInfo().Config.Replicas
	} else if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	if s.Storage > 0 {
		maxBytes = s.Storage / 100 * percent
	}
	if s.Replicas > 0 {
		replicas = s.Replicas
	}
	if exists && maxBytes == stream.CachedInfo().Config.MaxBytes && replicas == stream.CachedInfo().Config.Replicas {
		return nil
	}
	if exists {
		if err := canShrink(stream.CachedInfo(), maxBytes); err != nil {
			return err
		}
	}
	for {
		if err = apply(maxBytes, replicas); !cannotReserve(err) {
			return err
		}
		if exists || s.Storage > 0 || maxBytes < smallestStream {
			return fmt.Errorf("NATS cannot reserve %s; raise its max_file_store or lower --storage: %w", schemas.Size(maxBytes), err)
		}
		maxBytes /= 2
	}
}

// canShrink refuses a size that the server would reach by dropping accepted work.
func canShrink(info *jetstream.StreamInfo, maxBytes int64) error {
	held := int64(info.State.Bytes)
	isHistory := info.Config.Name == schemas.ProgressStream || info.Config.Name == schemas.LogsStream
	if !isHistory && maxBytes > 0 && maxBytes != info.Config.MaxBytes && maxBytes < held {
		return fmt.Errorf("it holds %s, so it cannot shrink to %s: raise --storage, or let it drain first", schemas.Size(held), schemas.Size(maxBytes))
	}
	return nil
}

func cannotReserve(err error) bool {
	code := errorCode(err)
	return code == codeCannotReserve || code == codeNoPeers && strings.Contains(err.Error(), "insufficient storage")
}

func (l streamSpec) open(ctx context.Context, js jetstream.JetStream, sizing Sizing) (jetstream.Stream, error) {
	apply := func(maxBytes int64, replicas int) error {
		config := l.config
		config.MaxBytes, config.Replicas = maxBytes, replicas
		// A replicated stream cannot skip the sync, and no stream can change this setting later.
		if js.Conn().ConnectedClusterName() != "" {
			config.PersistMode = jetstream.DefaultPersistMode
		}
		if existing, err := js.Stream(ctx, config.Name); err == nil { // see [Queue.TakeAllSubjects]
			config.Subjects = existing.CachedInfo().Config.Subjects
		}
		_, err := js.CreateOrUpdateStream(ctx, config)
		return err
	}
	if err := sizing.Provision(ctx, js, l.config.Name, l.percent, apply); err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, l.config.Name)
	if err != nil {
		return nil, err
	}
	if have := stream.CachedInfo().Config; have.Discard != l.config.Discard { // an earlier release made it
		err = apply(have.MaxBytes, have.Replicas)
	}
	return stream, err
}

// TakeAllSubjects adds those that an earlier release's stream of submissions lacks. It
// is for when none of its servers is left, since they would take any message for a task.
func (q *Queue) TakeAllSubjects(ctx context.Context) error {
	info, err := q.info(ctx, submitStream)
	if err != nil || len(info.Config.Subjects) >= len(submitSpec.config.Subjects) {
		return err
	}
	info.Config.Subjects = submitSpec.config.Subjects
	return q.call(ctx, func(ctx context.Context) error {
		_, err := q.js.UpdateStream(ctx, info.Config)
		return err
	})
}

// Usage is how full a stream is.
type Usage struct {
	Stream              string
	UsedBytes, MaxBytes int64
}

// Usage measures each of Rekindle's streams, that of checkpoints too.
func (q *Queue) Usage(ctx context.Context) (usage []Usage, err error) {
	err = q.call(ctx, func(ctx context.Context) error {
		streams := q.js.ListStreams(ctx, jetstream.WithStreamListSubject("rekindle.>"))
		for info := range streams.Info() {
			usage = append(usage, Usage{Stream: info.Config.Name, UsedBytes: int64(info.State.Bytes), MaxBytes: info.Config.MaxBytes})
		}
		return streams.Err()
	})
	return usage, err
}

// Measure returns what one stream holds, and what it can hold. Zero or less is no limit.
func (q *Queue) Measure(ctx context.Context, stream string) (used, size int64, _ error) {
	info, err := q.info(ctx, stream)
	if err != nil {
		return 0, 0, fmt.Errorf("reach stream %s: %w", stream, err)
	}
	return int64(info.State.Bytes), info.Config.MaxBytes, nil
}

// MeasureWork is Measure for the stream of unfinished tasks, less some room that
// is kept from new ones, since a task that is held needs a second message to start.
func (q *Queue) MeasureWork(ctx context.Context) (used, size int64, err error) {
	used, size, err = q.Measure(ctx, workStream)
	return used, size - max(size/32, min(size/2, 2*schemas.MaxTaskBytes)), err
}
