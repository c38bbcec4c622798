// Package snapshot keeps the memory, disk and devices of a whole VM in a store.
//
// A snapshot is a chain of layers, each of which holds the pages that changed since the
// one before. Under them may lie a template, whose pages many VMs have in common. Every
// layer is sorted, so a chain is read, and shortened, by merging streams: nothing here
// holds more than a few objects in memory, however large the VM is.
//
// Which [Ref] counts is for the caller's ledger to say. A Ref names all its objects, so
// a sweep needs neither the key nor a readable snapshot.
//
// # Stored format
//
// A snapshot's head and each of its layers is a stream of bytes, cut into objects of 768
// KiB that are compressed and then encrypted, with a key derived for the task. They are
// named as a checkpoint's are, with an s before the nonce:
//
//	t.TASK.INCARNATION.CLAIM.sNONCE-N
//
// The head is the caller's. A layer is a series of pages and then a zero byte. Each page is
// a varint, which holds the distance from the last page's address, shifted left, and a one
// bit if 4096 bytes of data follow. A page without data is all zeros. An address is the
// page's number plus one, and 2^48 more on the disk.
//
// A template has the form of a layer, and is stored as one of the owner's blobs. It holds
// nothing of any task, and is not encrypted.
package snapshot
