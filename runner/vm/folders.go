package vm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/rekindle-vm/rekindle/guest/proto"
)

// In these methods, an empty user is the VM's own. A user decides who owns what is made, and restricts nothing.

// Resolve makes a path absolute. A relative one starts at a user's home, or for the VM's own user, at its working folder.
func (v *VM) Resolve(ctx context.Context, user, path string) (string, error) {
	rest, atHome := strings.CutPrefix(path+"/", "~/")
	if strings.HasPrefix(path, "/") || user == "" && !atHome {
		return resolve(path, v.config.workdir()), nil
	}
	home, err := askOne[proto.Entry](ctx, v, proto.KindHome, cmp.Or(user, v.config.user()), proto.KindEntry)
	if err != nil || home.Details == nil {
		return "", cmp.Or(err, errNoDetails)
	}
	return resolve(strings.TrimLeft(rest, "/"), "/"+string(home.Details.Path)), nil
}

var errNoDetails = errors.New("the guest left out the details of a file")

// Describe returns the entry at a path, and then those of depth levels below it. Each has its details.
func (v *VM) Describe(ctx context.Context, path string, depth int) ([]proto.Entry, error) {
	entries, err := ask[proto.Entry](ctx, v.openInSlot, proto.KindDescribe, proto.Walk{Path: []byte(path), Depth: depth}, proto.KindEntry)
	if err != nil || len(entries) == 0 || slices.ContainsFunc(entries, func(e proto.Entry) bool { return e.Details == nil }) {
		return nil, cmp.Or(err, errNoDetails)
	}
	return entries, nil
}

// Overwrite is PutFile as a shell's > would do it. If it fails, the file may hold part of the content.
func (v *VM) Overwrite(ctx context.Context, user, path string, attributes proto.Attributes, content io.Reader) error {
	return v.put(ctx, proto.Target{Path: []byte(path), User: user, InPlace: &attributes}, content)
}

// MakeFolder makes a folder that does not exist, and those above it.
func (v *VM) MakeFolder(ctx context.Context, user, path string) error {
	return v.change(ctx, proto.KindMakeFolder, proto.Target{Path: []byte(path), User: user})
}

// Move renames a file or a folder, and makes the folders above its new name.
func (v *VM) Move(ctx context.Context, user, from, to string) error {
	return v.change(ctx, proto.KindMove, proto.Move{From: []byte(from), To: []byte(to), User: user})
}

// Watch has the guest collect the events of a folder until Unwatch, through any snapshot.
func (v *VM) Watch(ctx context.Context, watch proto.FolderWatch) error {
	return v.request(ctx, proto.KindWatchFolder, watch)
}

// TakeEvents returns those that have come since it was last called. With wait, there is at least one.
func (v *VM) TakeEvents(ctx context.Context, id proto.WatchID, wait bool) ([]proto.FolderEvent, error) {
	return ask[proto.FolderEvent](ctx, v.openConnection, proto.KindTakeEvents, proto.Take{ID: id, Batch: rand.Uint64(), Wait: wait}, proto.KindEvent)
}

// Unwatch ends a watch.
func (v *VM) Unwatch(ctx context.Context, id proto.WatchID) error {
	return v.request(ctx, proto.KindUnwatch, id)
}
