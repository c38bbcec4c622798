package e2bapi

import (
	"context"
	"crypto/rand"
	"path"
	"time"

	"connectrpc.com/connect"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// withEntries labels a watch whose events describe their files. The guest keeps it, so it outlasts a pause.
const withEntries = "entries"

type (
	watchRequest struct {
		Path                    string
		Recursive, IncludeEntry bool
	}
	watcher struct {
		ID proto.WatchID `json:"watcherId"`
	}
	fileEvent struct {
		Name  string     `json:"name"`
		Type  string     `json:"type"`
		Entry *entryInfo `json:"entry,omitempty"`
	}
	eventList struct {
		Events []fileEvent `json:"events"`
	}
	watchResponse struct {
		Start      *empty     `json:"start,omitempty"`
		Filesystem *fileEvent `json:"filesystem,omitempty"`
		KeepAlive  *empty     `json:"keepalive,omitempty"`
	}
)

var eventTypes = map[proto.Op]string{
	proto.Created: "EVENT_TYPE_CREATE", proto.Written: "EVENT_TYPE_WRITE", proto.Removed: "EVENT_TYPE_REMOVE",
	proto.Renamed: "EVENT_TYPE_RENAME", proto.AttributesChanged: "EVENT_TYPE_CHMOD",
}

func (h *Handler) createWatcher(ctx context.Context, in *watchRequest) (*watcher, error) {
	folder, err := h.resolve(ctx, in.Path)
	if err != nil {
		return nil, err
	}
	watch := proto.FolderWatch{ID: proto.WatchID(rand.Text()), Path: []byte(folder), Recursive: in.Recursive}
	if in.IncludeEntry {
		watch.Label = withEntries
	}
	return &watcher{watch.ID}, h.VM.Watch(ctx, watch)
}

func (h *Handler) removeWatcher(ctx context.Context, in *watcher) (*empty, error) {
	return &empty{}, h.VM.Unwatch(ctx, in.ID)
}

func (h *Handler) watcherEvents(ctx context.Context, in *watcher) (*eventList, error) {
	events, err := h.VM.TakeEvents(ctx, in.ID, false)
	list := &eventList{[]fileEvent{}}
	for _, e := range events {
		list.Events = append(list.Events, h.describeEvent(ctx, e))
	}
	return list, err
}

func (h *Handler) describeEvent(ctx context.Context, e proto.FolderEvent) fileEvent {
	event := fileEvent{Name: string(e.Name), Type: eventTypes[e.Op]}
	if e.Label == withEntries && e.Op != proto.Removed && e.Op != proto.Renamed {
		if entries, err := h.VM.Describe(ctx, path.Join(string(e.Folder), event.Name), 0); err == nil { // it may be gone again
			event.Entry = new(describeEntry(entries[0]))
		}
	}
	return event
}

func (h *Handler) watchDir(ctx context.Context, in *watchRequest, out *connect.ServerStream[watchResponse]) error {
	w, err := h.createWatcher(ctx, in)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = h.VM.Unwatch(ctx, w.ID) // a guest that does not answer keeps only its own memory
	}()

	// A wait that is given up may have taken events, so this one lasts as long as the stream.
	batches := make(chan []proto.FolderEvent)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() {
		for ctx.Err() == nil {
			events, err := h.VM.TakeEvents(ctx, w.ID, true)
			if err != nil {
				fail(err)
			}
			select {
			case batches <- events:
			case <-ctx.Done():
			}
		}
	}()
	for err = out.Send(&watchResponse{Start: &empty{}}); err == nil; {
		select {
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-time.After(callOf(ctx).keepAlive):
			err = out.Send(&watchResponse{KeepAlive: &empty{}})
		case events := <-batches:
			for i := 0; i < len(events) && err == nil; i++ {
				err = out.Send(&watchResponse{Filesystem: new(h.describeEvent(ctx, events[i]))})
			}
		}
	}
	return err
}
