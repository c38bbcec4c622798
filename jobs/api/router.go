package api

import (
	"net/http"
	"path"
	"strings"
)

// router is a ServeMux whose own refusals are problems too.
type router struct{ *http.ServeMux }

const anyRoute = "/"

func newRouter() router {
	r := router{http.NewServeMux()}
	r.Handle(anyRoute, http.HandlerFunc(r.refuse))
	return r
}

// exactly is the pattern of one path. To ServeMux, a final slash takes in all below it.
func exactly(path string) string {
	if strings.HasSuffix(path, "/") {
		return path + "{$}"
	}
	return path
}

// HandleFunc makes a final {path} an absolute path of any depth, which OpenAPI cannot express.
func (r router) HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request)) {
	prefix, ok := strings.CutSuffix(pattern, "/{path}")
	if !ok {
		r.ServeMux.HandleFunc(pattern, handler)
		return
	}
	absolute := func(w http.ResponseWriter, req *http.Request) {
		req.SetPathValue("path", path.Clean("/"+req.PathValue("path")))
		handler(w, req)
	}
	r.ServeMux.HandleFunc(prefix, absolute)
	r.ServeMux.HandleFunc(prefix+"/{path...}", absolute)
}

// ServeHTTP takes "files/" followed by an absolute path as it is meant, where
// ServeMux would redirect.
func (r router) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if strings.Contains(req.URL.Path, "/files//") {
		req = req.Clone(req.Context())
		req.URL.Path = strings.Replace(req.URL.Path, "/files//", "/files/", 1)
		req.URL.RawPath = strings.Replace(req.URL.RawPath, "/files//", "/files/", 1)
	}
	r.ServeMux.ServeHTTP(w, req)
}

func (r router) refuse(w http.ResponseWriter, req *http.Request) {
	allowed := strings.Join(r.methods(req), ", ")
	if allowed == "" {
		Problemf(http.StatusNotFound, "there is no route %s; /openapi.json lists the routes", req.URL.EscapedPath()).Write(w)
		return
	}
	w.Header().Set("Allow", allowed)
	Problemf(http.StatusMethodNotAllowed, "%s takes %s, not %s", req.URL.EscapedPath(), allowed, req.Method).Write(w)
}

// methods lists the methods that have a route at the request's path.
func (r router) methods(req *http.Request) []string {
	var found []string
	probe := req.Clone(req.Context())
	for _, method := range []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"} {
		probe.Method = method
		if _, pattern := r.Handler(probe); pattern != anyRoute {
			found = append(found, method)
		}
	}
	return found
}
