// Package dashboard is a web page that shows the fleet.
//
//	mux.Handle(api.Prefix, api.New(api.Options{Hook: hook, Store: store, Guard: guard}))
//	mux.Handle("/", guard.Public(dashboard.Handler()))
//
// Its files hold no data. The page reads api/v1/ relative to its own address, so
// the two can move under a prefix together, and it asks for a token if the API
// wants one. It loads nothing from anywhere else.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
	_ "time/tzdata" // the page names the browser's zone to the API, and a host may have no zones
)

//go:embed static
var static embed.FS

// policy admits only the page's own files. With Trusted Types and no policy to
// make one, the browser refuses to parse any string as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the page at "/", and its files beside it.
func Handler() http.Handler {
	files, _ := fs.Sub(static, "static") // fails only for a malformed name
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(files))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-cache") // so that an upgrade never mixes old modules with new
		mux.ServeHTTP(w, r)
	})
}
