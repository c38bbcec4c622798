// Package account resolves an image's USER as Docker does.
package account

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Account is who a process runs as.
type Account struct {
	UID, GID uint32
	// Groups includes GID.
	Groups []uint32
	Home   string
}

// Lookup resolves NAME or UID, either with an optional :GROUP or :GID, in the
// etc/passwd and etc/group of root. Numbers need no entry. Empty means root.
func Lookup(root fs.FS, spec string) (Account, error) {
	user, group, _ := strings.Cut(spec, ":")
	account, name, err := lookupUser(root, user)
	if err != nil {
		return Account{}, err
	}
	groups, err := readTable(root, "etc/group")
	if err != nil {
		return Account{}, err
	}
	if group != "" {
		gid, ok := groups.id(group)
		if !ok {
			return Account{}, fmt.Errorf("unknown group %q: it is not in the image's /etc/group; a number needs no entry", group)
		}
		account.GID, account.Groups = gid, []uint32{gid}
		return account, nil
	}
	account.Groups = []uint32{account.GID}
	for _, entry := range groups {
		member := name != "" && slices.Contains(strings.Split(entry.field(3), ","), name)
		if member && !slices.Contains(account.Groups, entry.id) {
			account.Groups = append(account.Groups, entry.id)
		}
	}
	return account, nil
}

// lookupUser also returns the user's name, if there is an entry.
func lookupUser(root fs.FS, user string) (Account, string, error) {
	users, err := readTable(root, "etc/passwd")
	if err != nil {
		return Account{}, "", err
	}
	if user == "" {
		user = "0"
	}
	uid, numeric := parseID(user)
	for _, entry := range users {
		if (numeric && entry.id == uid) || (!numeric && entry.field(0) == user) {
			account := Account{UID: entry.id, Home: entry.field(5)}
			account.GID, _ = parseID(entry.field(3))
			if account.Home == "" {
				account.Home = "/"
			}
			return account, entry.field(0), nil
		}
	}
	if !numeric && user != "root" {
		return Account{}, "", fmt.Errorf("unknown user %q: it is not in the image's /etc/passwd; a number needs no entry", user)
	}
	return Account{UID: uid, Home: "/"}, "", nil
}

// Names returns the names of root's users and groups, by their ids.
func Names(root fs.FS) (users, groups map[uint32]string) {
	read := func(file string) map[uint32]string {
		names := map[uint32]string{}
		entries, _ := readTable(root, file) // An id needs no name.
		for _, entry := range slices.Backward(entries) {
			names[entry.id] = entry.field(0)
		}
		return names
	}
	return read("etc/passwd"), read("etc/group")
}

// Can reports whether a file's mode gives the account all of the permissions
// in want, which is made of 4 (read), 2 (write) and 1 (execute or search).
func (a Account) Can(info fs.FileInfo, want fs.FileMode) bool {
	mode := info.Mode().Perm()
	owner, ok := info.Sys().(*syscall.Stat_t)
	switch {
	case a.UID == 0:
		return want&1 == 0 || info.IsDir() || mode&0o111 != 0
	case ok && owner.Uid == a.UID:
		mode >>= 6
	case ok && slices.Contains(a.Groups, owner.Gid):
		mode >>= 3
	}
	return mode&want == want
}

// entry is a line of passwd or group. Both have a name first and an id third.
type entry struct {
	id     uint32
	fields []string
}

func (e entry) field(i int) string {
	if i >= len(e.fields) {
		return ""
	}
	return e.fields[i]
}

type table []entry

func readTable(root fs.FS, name string) (table, error) {
	data, err := fs.ReadFile(root, name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("look up user: %w", err)
	}
	var entries table
	for line := range strings.Lines(string(data)) {
		e := entry{fields: strings.Split(strings.TrimSpace(line), ":")}
		var ok bool
		if e.id, ok = parseID(e.field(2)); ok && !strings.HasPrefix(e.field(0), "#") {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

func (t table) id(nameOrID string) (uint32, bool) {
	for _, entry := range t {
		if entry.field(0) == nameOrID {
			return entry.id, true
		}
	}
	id, numeric := parseID(nameOrID)
	return id, numeric || nameOrID == "root"
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	// To the kernel, the largest id means "leave it unchanged": that would be root.
	if err != nil || id == math.MaxUint32 {
		return 0, false
	}
	return uint32(id), true
}
