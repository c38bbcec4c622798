package api

import (
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rekindle-vm/rekindle/schemas"
)

// This file describes the routes that a sandbox's runner serves.

type (
	processInput struct {
		ID      string `path:"id"`
		Process string `path:"process"`
	}
	attachInput struct {
		ID      string `path:"id"`
		Process string `path:"process"`
		Offset  int64  `query:"offset" minimum:"0" doc:"How many bytes of output, of both streams together, were received before."`
	}
	portInput struct {
		ID   string `path:"id"`
		Port int    `path:"port" minimum:"1" maximum:"65535"`
	}
	writeInput struct {
		ID     string `path:"id"`
		Path   string `path:"path" doc:"The absolute path, slashes included."`
		Mode   string `query:"mode" doc:"The file's permission bits, in octal."`
		Unpack bool   `query:"unpack" doc:"The body is a tar, to unpack into the folder at this path."`
	}
	editInput struct {
		ID   string `path:"id"`
		Path string `path:"path" doc:"The absolute path, slashes included."`
	}
	deleteInput struct {
		ID        string `path:"id"`
		Path      string `path:"path" doc:"The absolute path, slashes included."`
		Recursive bool   `query:"recursive" doc:"Also remove a folder that is not empty."`
	}

	processList struct {
		Processes []schemas.Process `json:"processes"`
	}
	signalRequest struct {
		Signal string `json:"signal" doc:"A name such as TERM, or a number."`
	}
)

func (s *server) addProcessRoutes() {
	const processesPath, processPath = sandboxPath + "/processes", sandboxPath + "/processes/{process}"
	relay[sandboxInput](s, huma.Operation{
		OperationID: "exec", Method: http.MethodPost, Path: sandboxPath + "/exec", Summary: "Run a command and wait for it",
		Description: "The result holds the first and last 512 KiB of each stream. The command is killed if the caller disconnects. One that is not found " +
			"gives exit code 127.",
		RequestBody: document[schemas.Exec](s), Responses: answers[schemas.ExecResult](s, "200"),
	})
	relay[sandboxInput](s, huma.Operation{
		OperationID: "startProcess", Method: http.MethodPost, Path: processesPath, Summary: "Start a command in the background",
		Description:   "`terminal` may also be `true`. A command that is not found gives 422, with `exit_code`.",
		DefaultStatus: http.StatusCreated, RequestBody: document[schemas.Exec](s), Responses: answers[schemas.Process](s, "201"),
	})
	relay[sandboxInput](s, huma.Operation{
		OperationID: "listProcesses", Method: http.MethodGet, Path: processesPath, Summary: "List the background processes",
		Responses: answers[processList](s, "200"),
	})
	relay[processInput](s, huma.Operation{
		OperationID: "getProcess", Method: http.MethodGet, Path: processPath, Summary: "Get a background process",
		Responses: answers[schemas.Process](s, "200"),
	})
	relay[processInput](s, huma.Operation{
		OperationID: "signalProcess", Method: http.MethodPost, Path: processPath + "/signal", Summary: "Send a signal to a background process",
		DefaultStatus: http.StatusNoContent, RequestBody: document[signalRequest](s),
	})
	relay[processInput](s, huma.Operation{
		OperationID: "removeProcess", Method: http.MethodDelete, Path: processPath, Summary: "Kill a background process, and forget it and its output",
		DefaultStatus: http.StatusNoContent,
	})
	relay[attachInput](s, huma.Operation{
		OperationID: "attachProcess", Method: http.MethodGet, Path: processPath + "/attach", Summary: "Attach to a background process, by WebSocket",
		Description: "Binary messages from the server are output, after a first byte of 1 (stdout, or the terminal) or 2 (stderr). Those from the client are " +
			"input. Each may be 1 MiB. Text messages are a Control. The client sends `resize`, `signal` and `eof`. The server sends `skip` if the " +
			"output before `offset` is no longer kept, `ping` every 15 seconds, and `exit` after the last output. An error closes the socket with " +
			"4000 plus its HTTP status. The handshake's `Rekindle-Stdin-Bytes` header counts the input received so far, so a client that reconnects " +
			"can tell if any was lost.",
		DefaultStatus: http.StatusSwitchingProtocols, Responses: answers[schemas.Control](s, "101"),
	})
	relay[portInput](s, huma.Operation{
		OperationID: "dialPort", Method: http.MethodGet, Path: sandboxPath + "/ports/{port}", Summary: "Connect to a TCP port on the sandbox's localhost, by WebSocket",
		Description:   "Binary messages are the connection's bytes. The Control eof, as a text message, closes its sender's direction. 502 if nothing listens.",
		DefaultStatus: http.StatusSwitchingProtocols, Responses: answers[schemas.Control](s, "101"),
	})
}

func (s *server) addSandboxFileRoutes() {
	const filePath = sandboxPath + "/files/{path}"
	relay[filesInput](s, huma.Operation{
		OperationID: "getSandboxFile", Method: http.MethodGet, Path: filePath, Summary: "Get a file or folder from a sandbox",
		Description: "This works as it does for a task, but reads the live files, including the image's, and does not support `Range`.",
		Responses:   responses{"200": {Content: s.fileForms()}},
	})
	relay[writeInput](s, huma.Operation{
		OperationID: "putSandboxFile", Method: http.MethodPut, Path: filePath, Summary: "Write a file, or unpack a tar into a folder",
		Description:   "Missing folders are created, and a file appears only once it is complete.",
		DefaultStatus: http.StatusNoContent,
		RequestBody:   &huma.RequestBody{Content: media{bytesType: {Schema: binary()}, tarType: {Schema: binary()}}},
	})
	relay[editInput](s, huma.Operation{
		OperationID: "editSandboxFile", Method: http.MethodPatch, Path: filePath, Summary: "Replace text in a file, outside the values of secrets",
		Description: "It is 409 if the text is missing, or occurs more than once without `replace_all`. The file may be 8 MiB, and the two texts 512 KiB " +
			"together.",
		RequestBody: &huma.RequestBody{Required: true, Content: media{jsonType: {Schema: schemaOf[schemas.Edit](s)}}},
		Responses:   answers[schemas.EditResult](s, "200"),
	})
	relay[deleteInput](s, huma.Operation{
		OperationID: "removeSandboxFile", Method: http.MethodDelete, Path: filePath, Summary: "Remove a file or folder from a sandbox",
		DefaultStatus: http.StatusNoContent,
	})
}
