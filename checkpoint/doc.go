// Package checkpoint keeps a task's files, and uploaded blobs, in a [Store].
//
// A [Writer] turns the streams of package tree into checkpoints: immutable
// objects under a manifest, which a [Ref] names. Which Ref counts is for the
// caller's ledger to say; it reports back through [Draft], and to [Sweep] after
// a crash. A [View] reads a checkpoint without unpacking it.
//
// Two packages beneath it know nothing of files or manifests: [object] compresses
// and transfers objects, and [pack] gathers blocks into them.
//
// One rule makes it safe to delete without locks: a name is never used twice,
// and a manifest refers only to its parent's objects and to fresh ones. So what
// the newest manifest cannot reach, no later one can. A fork begins with its parent's
// manifest, so their Writers leave what they may share to the sweep: see [Sharing].
// The one exception is a loan of packs from a task that will never write again: see [Writer.Borrow].
//
// # Taking a checkpoint
//
// The guest freezes the task, scans its overlay, and sends what has changed since the
// last commit. The host validates that stream, merges it with the last checkpoint, and
// stores the new blocks and a manifest. The ledger then records the manifest's name and
// the task's state in one fenced write. A stream that builds on a scan that the host
// never committed is refused.
//
// # Stored format
//
// This is version 1. A reader refuses a stream, manifest or blob of a newer version.
//
// Files are cut into blocks at multiples of 256 KiB, and a block is known by its
// SHA-256. A task stores equal blocks once, and not at all if it can borrow them. Every object is
// under 1008 KiB, and is one zstd frame unless it is an empty marker or a snapshot's. SERIAL,
// UPLOAD and TIME each hold a nonce of twelve random letters and digits. A sweep never
// deletes a name of any other form.
//
//	t.TASK.INCARNATION.CLAIM.SERIAL  a pack, a page or a root; or with an s before SERIAL, part of a snapshot
//	p.OWNER.UPLOAD.N                 768 KiB of an upload
//	b.OWNER.HEX.head.UPLOAD          {"version", "size", "parts"}: the upload is the blob sha256:HEX
//	b.OWNER.HEX.used.TIME            a marker: the blob was wanted at that time
//	b.OWNER.HEX.doom.UPLOAD.TIME     a marker: a sweep is deleting the upload
//	ledger.ID.GENERATION             a marker of the ledger that uses the store
//
// The ledger's marker is kept in the bucket and in the stream REKINDLE_IDENTITY, and
// its generation rises every 5 seconds and whenever a daemon stops. The bucket's copy
// is renewed at each sweep. In JetStream, an object is the subject
// rekindle.chunks.NAME of the stream REKINDLE_CHUNKS.
//
//   - A pack is up to 768 KiB of blocks, end to end.
//   - A root is {"version", "packs", "files"}. Each of the two lists is a series of
//     pages, given as {"name", "sha256"}. Names omit "t.TASK.INCARNATION.".
//   - A page is up to 256 KiB of a list. The content decides where pages are cut, so an
//     edit stores only the pages around it.
//   - The list of packs is as [pack.Encode] writes it. A borrowed one is named in full, after a slash.
//   - The list of files is a stream of package tree whose blocks have sums and no data.
//     It may hold 500,000 paths and 128 MiB, counting 224 bytes for each path plus its
//     length, link target and attributes, and 128 bytes for each block.
//
// Every page and block is checked against its sum when it is read, and a blob against
// its digest.
//
// # Garbage collection
//
// Objects that a commit drops are deleted right after it, or once a backup that is under way has
// copied them. Those of a failed checkpoint are deleted at once, or with the next checkpoint
// if the store is down. A checkpoint that leaves a pack under 60% live moves the remaining
// blocks, and packs under 192 KiB are merged once there are more than 16.
//
// A server's sweep deletes what a dead claim never committed, and everything of a
// removed task. It lists the objects first, and only then asks the ledger what is live.
// It also deletes unused blobs and incomplete uploads after a day, or after the
// retention period if that is shorter.
package checkpoint
