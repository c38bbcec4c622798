package proto

// VsockPort is where a guest listens when its control connection is a vsock.
const VsockPort = 1024

// These name the two virtio serial ports that otherwise make up a [Line].
const (
	SerialPort = "rekindle"
	ResetPort  = "rekindle.reset"
)

// GVisorFlag tells the init that it runs under gVisor, with the connection as its standard input.
const GVisorFlag = "-gvisor"

// EmulatedFlag is the kernel argument that tells the init that its processor is emulated.
const EmulatedFlag = "rekindle.emulated"

// Volatile are the folders that no checkpoint covers.
var Volatile = []string{"/tmp", "/run", "/dev", "/proc", "/sys"}

// Workspace is the folder that every guest has, and its user can write.
const Workspace = "/workspace"

// Kind says what a frame holds.
type Kind byte

// The requests.
const (
	KindConfigure    Kind = iota + 1 // a Config; once, before any other call but Prepare
	_                                // unused. Snapshots hold guests, so numbers never change
	KindRun                          // a Command: start it unless its id is known, and attach to it
	KindScan                         // empty: send the files changed since the last AckScan
	KindAckScan                      // empty: the last scan is stored
	KindTerminate                    // empty: send SIGTERM to every process, once in the guest's life, and wait for their end
	KindGet                          // a Target: send it
	KindPut                          // a Target: replace it
	KindRemove                       // a Target: delete it
	KindDial                         // a Port: connect to it on localhost
	KindWatch                        // a Watch: answer once files may have changed since the last AckScan
	KindLiveScan                     // a LiveScan: as KindScan, while the commands run on
	KindAttach                       // a ProcessID: carry its channel on this stream
	KindGrant                        // a Grant: apply it, and answer once more is needed
	KindRefresh                      // a Refresh: the guest has been stopped, or restored
	KindFreeze                       // empty: stop all commands until the next Refresh
	KindDescribe                     // a Walk: send its entries, in detail
	KindMakeFolder                   // a Target: make it, and the folders above it
	KindMove                         // a Move
	KindHome                         // a user, as in a Command: send the entry of their home folder
	KindWatchFolder                  // a FolderWatch: begin to collect its events
	KindTakeEvents                   // a Take: send the events that have been collected
	KindUnwatch                      // a WatchID: forget it
	KindMeasure                      // empty: send a Load
	KindListRequests                 // a version: send the Requests, once theirs is another
	KindReadRequest                  // a RequestID: send the Request
	KindAnswer                       // an Answer: pass its piece on to the caller
	KindActivity                     // empty: send a Sample
	KindListDaemons                  // empty: send a Daemon for each
	KindSignalDaemon                 // a DaemonSignal
	KindPrepare                      // a Preparation; at most once, before Configure
	KindWriteFiles                   // a list of File; it may be sent before Configure is answered
)

// The frames within a call.
const (
	KindDone       Kind = iota + 64 // empty for success, else an Error
	KindReady                       // empty: go on. It asks for content or for input, or says that a dial has connected
	KindData                        // a piece of a byte stream
	KindEnd                         // empty: the byte stream is whole
	KindSignal                      // one byte, a signal's number
	KindStdout                      // a piece of output
	KindStderr                      // a piece of output
	KindProgress                    // a Progress
	KindChildOOM                    // empty: a process other than the main one was killed for memory
	KindCheckpoint                  // the task's state
	KindResult                      // the task's result, as JSON
	KindExit                        // an Exit
	KindResize                      // a TerminalSize
	KindEntry                       // an Entry
	KindMemory                      // a number: the bytes that the command now holds
	KindScanned                     // a Scanned
	KindOffset                      // eight bytes: where in its channel the sender's next frame lies
	KindAck                         // eight bytes: how much of the channel the sender has received
	KindStarted                     // a number: the id of the command's main process
	KindEvent                       // a FolderEvent
	KindLoad                        // a Load
	KindRequests                    // a Requests
	KindRequest                     // a Request
	KindSample                      // an Activity
	KindDaemon                      // a Daemon
)

// Limits on what a guest sends, in bytes.
const (
	// MaxDocument bounds a checkpoint's state and a result.
	MaxDocument = 512 << 10
	// MaxMessage bounds the text of a Progress.
	MaxMessage = 1 << 10
	// MaxData bounds one frame of output or data.
	MaxData = 64 << 10
)

// limit is the size of the largest frame of this kind, or -1 for an unknown kind.
func (k Kind) limit() int {
	switch k {
	case KindConfigure, KindPrepare, KindWriteFiles, KindRun, KindGet, KindPut, KindRemove, KindDescribe, KindMakeFolder, KindMove, KindWatchFolder:
		return 4 << 20
	case KindRequest:
		return 3 * MaxDocument / 2 // a document in base64, and a name
	case KindCheckpoint, KindResult:
		return MaxDocument
	case KindData, KindStdout, KindStderr, KindEntry, KindDaemon:
		return MaxData
	case KindDone, KindProgress, KindExit, KindResize, KindDial, KindWatch, KindLiveScan, KindScanned, KindGrant, KindRefresh,
		KindHome, KindTakeEvents, KindUnwatch, KindEvent, KindLoad, KindAnswer, KindRequests, KindSample, KindSignalDaemon:
		return 16 << 10
	case KindMemory, KindAttach, KindStarted, KindListRequests, KindReadRequest:
		return 32
	case KindOffset, KindAck:
		return 8
	case KindSignal:
		return 1
	case KindScan, KindAckScan, KindTerminate, KindReady, KindEnd, KindChildOOM, KindFreeze, KindMeasure, KindActivity, KindListDaemons:
		return 0
	}
	return -1
}

func (k Kind) isRequest() bool { return k < KindDone }
