// Package tree turns a folder into a stream of changes, and a stream back into
// a folder.
//
// [Tree] does this for the upper folder of an overlay, on Linux. It runs inside
// the guest, often on an emulated CPU, so it compresses nothing and reads only
// the files that changed. [Encoder] and [Decoder] are the stream itself and
// work everywhere.
//
// # Finding changes
//
// A scan costs one stat for each unchanged path. A file has changed when its inode,
// size or ctime has. The scan waits for the clock's next tick, so that two writes
// within one tick are told apart, and the guest syncs first, so that writes through
// mmap show. A changed or renamed file is read and hashed in full, but only its new
// blocks are sent. If the guest is never told of a commit, its next stream is valid
// against both the old checkpoint and the new one.
//
// Holes are kept in pages of 4 KiB, and written zeros become holes. A stream omits
// sockets, the attributes of the root and of the overlay itself, and the times of the
// folders above those in a persist list.
//
// # Stream format
//
// Numbers are unsigned varints, and a string is its length and its bytes. Entries are
// sorted by path, with "/" before any other byte.
//
//	start  "RKTREE", version, this scan's number, the last committed scan's number
//	entry  'E', kind, flags (1: opaque), path, mode, user, group,
//	       seconds (two's complement), nanoseconds, size, major, minor, target,
//	       the number of attributes, and each one's name and value
//	block  'B', flags (1: has a sum, 2: has data), offset, size, the sum's 32 bytes, the data
//	end    'Z'
//
// The kinds are f (file), d (folder), l (symbolic link), h (hard link to an earlier
// path), p (FIFO), c and b (devices), w (deleted from the image), and x, which drops a
// path and everything below it from the checkpoint.
package tree
