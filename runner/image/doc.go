// Package image turns container images into root disks, and caches them.
//
// A disk is the image's layers flattened into a read-only ext4 file. Nothing is
// unpacked onto the host's file system or mounted, so no privilege is needed.
//
// Every manifest, configuration and layer is checked against its digest, and every
// uncompressed layer against its diff ID. An index or manifest may be 1 MiB and a
// configuration 4 MiB, and a registry or credential helper may be silent for 30
// seconds. From a multi-platform index the runner takes the Linux build for its own
// processor, the baseline variant first.
//
// # The cache
//
// Tasks that want one image share one pull. The least recently used disks are evicted,
// but never one in use. The folder can be deleted while the runner is stopped.
//
//	v1/KEY/disk.ext4   the disk
//	v1/KEY/image.json  digest, config, size, sum and aliases; its modification time is the last use
//	tmp/               work in progress, emptied at start
//
// KEY is sha256-HEX of the image, prefixed with repo-HASH- if it was pulled for an
// owner, or upload-sha256-HEX of a blob. Layers over it add -with-HASH. The aliases record which references led to the
// disk, and for whom: an image counts as cached only for owners to whom its repository
// has served it. Anyone else must first fetch the manifest, and then shares the disk. A
// cached upload is opened, to prove that it is the owner's.
//
// Before it converts an image with 16 MiB of layers or more, a cache asks its [Peers] for the
// disk under that KEY. If none has it, or the copy breaks off, it converts the image itself.
//
// # What a pull may reach
//
// Each connection, including those to token servers and after redirects, is checked at
// the address that it is made to. The task's own network policy plays no part. A
// redirect or token server on another host must be a name or a public address, and
// errors never quote a reply's body. Before asking a proxy for a host that is not
// shared, the runner resolves the name, and requires HTTPS and that every address is
// allowed.
//
// A local path, and whatever its links and blobs lead to, must lie inside an allowed
// folder. Every other path gets the same refusal, whether or not it exists.
//
// # Rate limits
//
// After a 429, or a 503 with Retry-After, the runner sends that repository nothing
// under the same login for as long as it asks: from a second to six hours, or ten
// seconds if it does not say. A layer's download waits up to 20 seconds in place, which
// keeps the layers that have arrived. The task waits as long as the runner, or if it is
// longer, a quarter of its wait so far up to 15 minutes.
package image
