// Package dashboard serves the web pages of a server. They hold no data: their
// scripts call the HTTP API, with the user's token, like any other client.
package dashboard

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"sync"
	"time"
)

// policy lets a page load only this server's files and call only this server.
// With Trusted Types and no policy to make them, no string can become markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes is fixed, since a host's own table may be wrong and browsers are told not to guess.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

//go:embed assets
var assets embed.FS

// Files maps each of the dashboard's URL paths to its handler.
var Files = sync.OnceValue(func() map[string]http.Handler {
	files := map[string]http.Handler{}
	entries, _ := assets.ReadDir("assets") // embedded, so it cannot fail
	for _, entry := range entries {
		route := "/dashboard/" + entry.Name()
		if entry.Name() == "index.html" {
			route = "/"
		}
		files[route] = serve(entry.Name())
	}
	return files
})

func serve(name string) http.HandlerFunc {
	content, _ := assets.ReadFile("assets/" + name) // as above
	etag := fmt.Sprintf(`"%.12x"`, sha256.Sum256(content))
	return func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Type", contentTypes[path.Ext(name)])
		header.Set("Content-Security-Policy", policy)
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-cache") // so that an upgrade shows at once
		header.Set("ETag", etag)
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	}
}
