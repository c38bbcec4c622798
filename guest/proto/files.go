package proto

import "io/fs"

// Target names a file or a folder. Its path is bytes, since it need not be UTF-8.
type Target struct {
	Path []byte
	// Tree means a folder with all below it, which travels as a tar.
	Tree bool
	// Mode holds the permissions of a file that is put. Nil keeps those it had.
	Mode *fs.FileMode
	// User owns what is made, in place of the Config's.
	User string
	// InPlace, if set, has a file written as a shell's > would, instead of replaced.
	InPlace *Attributes
}

// Attributes replace those extended attributes of a file whose names begin with Prefix.
type Attributes struct {
	Prefix string
	// Values are by the rest of the name.
	Values map[string]string
}

// Walk names a file or a folder, and Depth levels of what is below it. It follows no link but the one at Path.
type Walk struct {
	Path  []byte
	Depth int
}

// Move renames a file or a folder. User owns the folders that have to be made.
type Move struct {
	From, To []byte
	User     string
}

// Entry describes a file.
type Entry struct {
	Name, Link []byte
	Mode       fs.FileMode
	Size       int64
	// Modified is in nanoseconds since 1970.
	Modified int64
	// Details are set in the answers to Describe and Home.
	Details *Details `json:",omitempty"`
}

// Details are what takes longer to find out about a file.
type Details struct {
	Path         []byte
	Owner, Group string
	// Attributes are the extended ones of the user namespace, by their full names.
	Attributes map[string]string `json:",omitempty"`
	// Resolved is where a symbolic link leads in the end, and ResolvedMode the mode of that. They are zero if it dangles.
	Resolved     []byte      `json:",omitempty"`
	ResolvedMode fs.FileMode `json:",omitempty"`
}

// WatchID names a watch on a folder. The host chooses it. A watch outlives control connections.
type WatchID string

// FolderWatch asks the guest to collect what happens in a folder.
type FolderWatch struct {
	ID        WatchID
	Path      []byte
	Recursive bool
	// Label is the host's, and comes back with each event.
	Label string
}

// Take asks for the events of a watch, which the guest then forgets.
type Take struct {
	ID WatchID
	// Batch is random. The same one again gets the same events, so a call whose answer was lost can be repeated.
	Batch uint64
	// Wait holds the answer back until there is an event.
	Wait bool
}

// FolderEvent is something that happened to a file.
type FolderEvent struct {
	// Name is relative to the watched Folder.
	Folder, Name []byte
	Op           Op
	Label        string
}

// Op is the kind of a FolderEvent.
type Op byte

// The kinds. A rename is Renamed at the old name, and Created at the new one.
const (
	Created Op = iota + 1
	Written
	Removed
	Renamed
	AttributesChanged
)
