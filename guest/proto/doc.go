// Package proto is the protocol between a runner and the init of one VM.
//
// The guest writes its [Greeting] on a fresh control connection, and yamux follows.
// The host opens every stream, and each stream is one call: a sequence of frames, of
// which the first is the request. A frame is a kind byte, a four-byte length and a
// payload. A side that closes a stream before the call's last frame abandons the call.
// In this table, the names are frames: see [Kind] for what each holds. Dots mean any
// number of a frame, and brackets a part that may be left out.
//
//	call         host sends                 guest sends
//	Prepare      Preparation                Done
//	Configure    Config, [Data... End]      Done
//	WriteFiles   Files, (Data... End)...    [Ready or End]..., Done
//	Scan         nothing more               Data..., Done
//	Watch        Watch                      Done
//	LiveScan     LiveScan                   Data..., Scanned, Done
//	AckScan      nothing more               Done
//	Run          Command, its channel       Done, its channel, Done
//	Attach       ProcessID, its channel     Done, its channel, Done
//	Terminate    nothing more               Done
//	Grant        Grant                      Done
//	Freeze       nothing more               Done
//	Refresh      Refresh                    Done
//	Get          Target                     Entry, then Entry... or Data..., Done
//	Put          Target, [Data... End]      [Ready], Done
//	Remove       Target                     Done
//	Dial         Port, Data... End          [Ready, Data... End], Done
//	Describe     Walk                       Entry..., Done
//	MakeFolder   Target                     Done
//	Move         Move                       Done
//	Home         a user                     Entry, Done
//	WatchFolder  FolderWatch                Done
//	TakeEvents   Take                       Event..., Done
//	Unwatch      WatchID                    Done
//	Measure      nothing more               Load, Done
//	ListRequests a version                  Requests, Done
//	ReadRequest  RequestID                  Request, Done
//	Answer       Answer, Data... End        Done
//	Activity     nothing more               Sample, Done
//	ListDaemons  nothing more               Daemon..., Done
//	SignalDaemon DaemonSignal               Done
//
// The protocol grows by new calls. The greeting lists those that the guest serves, so a
// runner can work with an init that is older than itself, as a snapshot's may be. Until it is configured, the
// init holds nothing of a task, and until then or a Prepare it mounts no disk. A simulated guest is one set of
// [Handlers].
//
// # The start
//
// The host does not wait for a new guest's greeting: see [Early]. Configure and WriteFiles are
// queued while the monitor restores the template, and are there when the guest first runs. The
// time in them is a little old by then, so the first Run brings it again. The host reads the answers
// about withheld files only after it has sent the others. For one that it cannot read, it sends Done in place of End.
//
// # Processes
//
// The guest and its processes outlive a control connection. When one ends, the calls on
// it fail, and the host connects again and attaches to each process. The frames of a
// process travel on a [Channel], which delivers each of them once across connections.
//
// The guest sends Started, Stdout, Stderr, Progress, Memory, ChildOOM, Checkpoint and Result,
// and last Exit. The host answers a Checkpoint or a Result with Done, and the guest
// sends neither another of them nor Exit until it has. The host also sends Signal,
// Resize, and input as Data up to End. The guest answers each piece of input with
// Ready, and the host sends no other until it has. So a command that does not read
// holds up nothing but its input.
//
// # Memory
//
// A guest cannot open a stream, so the host keeps a Grant call open, and its answer is the
// guest's request for more. The host's own limit on the machine holds whatever the guest does.
//
// # A program's requests
//
// A request to spawn, wait, fetch, receive or sleep may stay open for days, so it does not
// travel on the channel, where a snapshot would have to wait for its answer. The guest keeps
// it, and the host keeps a ListRequests call open, reads each new request, and answers it in
// pieces. After a restore, the next host finds the same requests and how much of each answer has come.
//
// # A hostile guest
//
// The host trusts nothing that it reads, and sets no timer that a paused VM could miss.
// It destroys a guest that opens a stream, pings, overruns a window of 256 KiB, or
// sends a malformed, oversized or misplaced frame. It slows down one that sends more
// than 20,000 yamux frames, 5,000 pieces of output or 200 other events a second, and
// lets further calls wait while one leaves 192 unfinished.
//
// # Saving a running sandbox
//
// Watch and LiveScan save files without freezing the programs for a whole scan.
//
//  1. While any process lives, the guest periodically syncs its disk and reads the
//     count of sectors written. If the count has not moved, nothing has changed, even
//     through mmap.
//  2. It scans while the programs run. If the count stood still meanwhile, that scan is
//     the checkpoint.
//  3. Otherwise the host stores the scan without committing it, and the next builds on
//     it.
//  4. Once a scan has little left to read (200 ms, or as long as its walk), the next
//     runs with the disk frozen by FIFREEZE, which blocks only writers. Under gVisor
//     the whole sandbox is frozen. A scan that outlasts its MaxBlock thaws, and counts as
//     step 3.
package proto
