// Claim serves a page on which one claims a device group, and keeps it for as
// long as the tab is open. Open it in two tabs:
//
//	go run ./examples/claim
//
// Its locks live in memory. A broker would pass hook.Locks(), which are durable.
package main

import (
	"context"
	"embed"
	"flag"
	"io/fs"
	"log"
	"net/http"
	"time"

	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin/api"
)

//go:embed static
var static embed.FS

func main() {
	addr := flag.String("http", "127.0.0.1:8184", "where to listen")
	flag.Parse()
	locks, err := newLocks(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	server := http.Server{Addr: *addr, Handler: site(locks), ReadHeaderTimeout: 10 * time.Second}
	log.Printf("open http://%s/ in two tabs", *addr)
	log.Fatal(server.ListenAndServe())
}

// newLocks counts tokens from the clock. If they began at 1 again after a restart, a tab
// could release another's grant with the token of its own, which the restart ended.
func newLocks(ctx context.Context) (*lock.Manager, error) {
	return lock.NewManager(ctx, lock.NewMemory(nil, nil, time.Now().UnixMicro()))
}

// site serves the page beside the API, which refuses pages of other origins.
func site(locks *lock.Manager) http.Handler {
	files, _ := fs.Sub(static, "static") // fails only for a malformed name
	h, mux := api.New(api.Options{Locks: locks}), http.NewServeMux()
	mux.Handle(api.Prefix+"locks", h)
	mux.Handle(api.Prefix+"locks/", h)
	mux.Handle("/", http.FileServerFS(files))
	return mux
}
