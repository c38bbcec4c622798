package e2b

import (
	"encoding/json"
	"net/http"
	"slices"

	"github.com/rekindle-vm/rekindle/jobs/api"
)

// What Rekindle does not have, each with what to do instead.
const (
	noBuilds = "template builds; set a sandbox up and run `rekindle sandbox commit ID NAME`, or name any OCI image with " +
		"`rekindle image set NAME REF`. Then NAME is a template"
	noVolumes   = "volumes; a sandbox's own files last through a pause, and a snapshot or a committed image gives them to others"
	noSecrets   = "E2B's secrets; pass a value in envs, or create the sandbox with `secrets` through Rekindle's own API and connect to it"
	noRetention = "a retention for each sandbox; the server's --retention holds for all, and a snapshot is kept until it is deleted"
	noResize    = "resizing a sandbox; commit it with `rekindle sandbox commit ID NAME`, and create one of the new size from NAME"
)

// unsupported is a 400, since the SDKs show the message of that for every call.
func unsupported(what string) error {
	return api.Problemf(http.StatusBadRequest, "Rekindle does not support %s", what)
}

func (h *Handler) addUnsupportedRoutes() {
	refuse := func(what string, patterns ...string) {
		for _, pattern := range patterns {
			h.route(pattern, func(call) error { return unsupported(what) })
		}
	}
	for _, version := range []string{"", "/v2", "/v3"} {
		refuse(noBuilds, version+"/templates", version+"/templates/")
		refuse("this call; docs/e2b.md lists those that it does", version+"/sandboxes/")
	}
	refuse(noVolumes, "/volumes", "/volumes/", "/volumecontent/")
	refuse(noSecrets, "/secrets", "/secrets/")
	refuse(noRetention, "/sandboxes/{id}/paused-retention")
}

// refuseIfSet returns an error unless an option is missing or empty.
func refuseIfSet(option json.RawMessage, what string) error {
	if slices.Contains([]string{"", "null", "{}", "[]"}, string(option)) {
		return nil
	}
	return unsupported(what)
}
