package api

import (
	"context"
	"net/http"
	"sync"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/rekindle-vm/rekindle/schemas"
)

// SandboxHandler serves the routes that need a sandbox's VM, on the runner that has it.
// A server checks their parameters, wakes the sandbox, and proxies the request there.
//
// A method returns an error only if it has written nothing.
type SandboxHandler interface {
	Exec(http.ResponseWriter, *http.Request, *SandboxInput) error
	StartProcess(http.ResponseWriter, *http.Request, *SandboxInput) error
	ListProcesses(http.ResponseWriter, *http.Request, *ProcessesInput) error
	GetProcess(http.ResponseWriter, *http.Request, *ProcessInput) error
	SignalProcess(http.ResponseWriter, *http.Request, *ProcessInput) error
	RemoveProcess(http.ResponseWriter, *http.Request, *ProcessInput) error
	AttachProcess(http.ResponseWriter, *http.Request, *AttachInput) error
	DialPort(http.ResponseWriter, *http.Request, *PortInput) error

	GetFile(http.ResponseWriter, *http.Request, *FilesInput) error
	PutFile(http.ResponseWriter, *http.Request, *WriteInput) error
	EditFile(http.ResponseWriter, *http.Request, *EditInput) error
	RemoveFile(http.ResponseWriter, *http.Request, *DeleteInput) error

	// Explain turns such an error into what the caller is told.
	Explain(context.Context, error) *Problem
}

type handlerKey struct{}

// ServeSandbox is a runner's way in: it routes a request to a sandbox's handler.
func ServeSandbox(w http.ResponseWriter, r *http.Request, h SandboxHandler) {
	runnerRoutes().ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), handlerKey{}, h)))
}

var runnerRoutes = sync.OnceValue(func() http.Handler {
	routes := newRouter()
	s := &server{api: humago.New(routes, humaConfig(false))}
	s.addProcessRoutes()
	s.addSandboxFileRoutes()
	return routes
})

// runnerRoute registers an operation that a server proxies, and that a runner serves.
func runnerRoute[In any](s *server, serve func(SandboxHandler, http.ResponseWriter, *http.Request, *In) error, op huma.Operation) {
	register(s, op, func(ctx context.Context, in *In) (*huma.StreamResponse, error) {
		return raw(func(w http.ResponseWriter, r *http.Request) {
			if h, onRunner := ctx.Value(handlerKey{}).(SandboxHandler); !onRunner {
				s.proxy(w, r, s.callerOf(ctx), r.PathValue("id"))
			} else if err := serve(h, w, r, in); err != nil {
				h.Explain(ctx, err).Write(w)
			}
		}), nil
	})
}

// The parameters and bodies of those routes.
type (
	// ProcessesInput asks for a sandbox's processes.
	ProcessesInput struct {
		ID   string `path:"id"`
		Peek bool   `query:"peek" doc:"Neither wake the sandbox nor keep it awake. It is 409 unless the sandbox is running."`
	}
	// ProcessInput names a background process.
	ProcessInput struct {
		ID      string `path:"id"`
		Process string `path:"process"`
	}
	// AttachInput says where to attach to one.
	AttachInput struct {
		ID      string `path:"id"`
		Process string `path:"process"`
		Offset  int64  `query:"offset" minimum:"0" doc:"How many bytes of output, of both streams together, were received before."`
	}
	// PortInput names a TCP port.
	PortInput struct {
		ID   string `path:"id"`
		Port int    `path:"port" minimum:"1" maximum:"65535"`
	}
	// WriteInput says where and how to write the body.
	WriteInput struct {
		ID     string `path:"id"`
		Path   string `path:"path" doc:"The absolute path, slashes included."`
		Mode   string `query:"mode" doc:"The file's permission bits, in octal."`
		Unpack bool   `query:"unpack" doc:"The body is a tar, to unpack into the folder at this path."`
	}
	// EditInput names a file to edit.
	EditInput struct {
		ID   string `path:"id"`
		Path string `path:"path" doc:"The absolute path, slashes included."`
	}
	// DeleteInput names a file or folder to remove.
	DeleteInput struct {
		ID        string `path:"id"`
		Path      string `path:"path" doc:"The absolute path, slashes included."`
		Recursive bool   `query:"recursive" doc:"Also remove a folder that is not empty."`
	}

	// ProcessList is a sandbox's background processes.
	ProcessList struct {
		Processes []schemas.Process `json:"processes"`
	}
	signalRequest struct {
		Signal string `json:"signal" doc:"A name such as TERM, or a number."`
	}
)

func (s *server) addProcessRoutes() {
	const processesPath, processPath = sandboxPath + "/processes", sandboxPath + "/processes/{process}"
	runnerRoute(s, SandboxHandler.Exec, huma.Operation{
		OperationID: "exec", Method: http.MethodPost, Path: sandboxPath + "/exec", Summary: "Run a command and wait for it",
		Description: "The result holds the first and last 512 KiB of each stream. The command is killed if the caller disconnects. One that is not found " +
			"gives exit code 127.",
		RequestBody: document[schemas.Exec](s), Responses: answers[schemas.ExecResult](s, "200"),
	})
	runnerRoute(s, SandboxHandler.StartProcess, huma.Operation{
		OperationID: "startProcess", Method: http.MethodPost, Path: processesPath, Summary: "Start a command in the background",
		Description:   "`terminal` may also be `true`. A command that is not found gives 422, with `exit_code`.",
		DefaultStatus: http.StatusCreated, RequestBody: document[schemas.Exec](s), Responses: answers[schemas.Process](s, "201"),
	})
	runnerRoute(s, SandboxHandler.ListProcesses, huma.Operation{
		OperationID: "listProcesses", Method: http.MethodGet, Path: processesPath, Summary: "List the background processes",
		Description: "After them come up to 256 daemons that commands have left behind, with `detached` set. Those can be signalled and removed too.",
		Responses:   answers[ProcessList](s, "200"),
	})
	runnerRoute(s, SandboxHandler.GetProcess, huma.Operation{
		OperationID: "getProcess", Method: http.MethodGet, Path: processPath, Summary: "Get a background process",
		Responses: answers[schemas.Process](s, "200"),
	})
	runnerRoute(s, SandboxHandler.SignalProcess, huma.Operation{
		OperationID: "signalProcess", Method: http.MethodPost, Path: processPath + "/signal", Summary: "Send a signal to a background process",
		DefaultStatus: http.StatusNoContent, RequestBody: document[signalRequest](s),
	})
	runnerRoute(s, SandboxHandler.RemoveProcess, huma.Operation{
		OperationID: "removeProcess", Method: http.MethodDelete, Path: processPath, Summary: "Kill a background process, and forget it and its output",
		DefaultStatus: http.StatusNoContent,
	})
	runnerRoute(s, SandboxHandler.AttachProcess, huma.Operation{
		OperationID: "attachProcess", Method: http.MethodGet, Path: processPath + "/attach", Summary: "Attach to a background process, by WebSocket",
		Description: "Binary messages from the server are output, after a first byte of 1 (stdout, or the terminal) or 2 (stderr). Those from the client are " +
			"input. Each may be 1 MiB. Text messages are a Control. The client sends `resize`, `signal` and `eof`. The server sends `skip` if the " +
			"output before `offset` is no longer kept, `ping` every 15 seconds, and `exit` after the last output. An error closes the socket with " +
			"4000 plus its HTTP status. The handshake's `Rekindle-Stdin-Bytes` header counts the input received so far, so a client that reconnects " +
			"can tell if any was lost.",
		DefaultStatus: http.StatusSwitchingProtocols, Responses: answers[schemas.Control](s, "101"),
	})
	runnerRoute(s, SandboxHandler.DialPort, huma.Operation{
		OperationID: "dialPort", Method: http.MethodGet, Path: sandboxPath + "/ports/{port}", Summary: "Connect to a TCP port on the sandbox's localhost, by WebSocket",
		Description:   "Binary messages are the connection's bytes. The Control eof, as a text message, closes its sender's direction. 502 if nothing listens.",
		DefaultStatus: http.StatusSwitchingProtocols, Responses: answers[schemas.Control](s, "101"),
	})
}

func (s *server) addSandboxFileRoutes() {
	const filePath = sandboxPath + "/files/{path}"
	runnerRoute(s, SandboxHandler.GetFile, huma.Operation{
		OperationID: "getSandboxFile", Method: http.MethodGet, Path: filePath, Summary: "Get a file or folder from a sandbox",
		Description: "This works as it does for a task, but reads the live files, including the image's, and does not support `Range`.",
		Responses:   responses{"200": {Content: s.fileForms()}},
	})
	runnerRoute(s, SandboxHandler.PutFile, huma.Operation{
		OperationID: "putSandboxFile", Method: http.MethodPut, Path: filePath, Summary: "Write a file, or unpack a tar into a folder",
		Description:   "Missing folders are created, and a file appears only once it is complete.",
		DefaultStatus: http.StatusNoContent,
		RequestBody:   &huma.RequestBody{Content: media{bytesType: {Schema: binary()}, tarType: {Schema: binary()}}},
	})
	runnerRoute(s, SandboxHandler.EditFile, huma.Operation{
		OperationID: "editSandboxFile", Method: http.MethodPatch, Path: filePath, Summary: "Replace text in a file, outside the values of secrets",
		Description: "It is 409 if the text is missing, or occurs more than once without `replace_all`. The file may be 8 MiB, and the two texts 512 KiB " +
			"together.",
		RequestBody: &huma.RequestBody{Required: true, Content: media{jsonType: {Schema: schemaOf[schemas.Edit](s)}}},
		Responses:   answers[schemas.EditResult](s, "200"),
	})
	runnerRoute(s, SandboxHandler.RemoveFile, huma.Operation{
		OperationID: "removeSandboxFile", Method: http.MethodDelete, Path: filePath, Summary: "Remove a file or folder from a sandbox",
		DefaultStatus: http.StatusNoContent,
	})
}
