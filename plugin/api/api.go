// Package api serves what a hook and its audit know, and locks, as JSON over HTTP.
//
//	h := api.New(api.Options{Hook: hook, Store: store})
//	mux.Handle(api.Prefix, h)
//	server.RegisterOnShutdown(h.Close)
//
// It works nothing out itself. Each answer is bounded, and is complete in memory
// before its first byte is sent, so a slow client holds no database reader and
// nothing of the broker's. openapi.yaml describes the routes.
package api

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/storage"
)

// Prefix is where a [Handler] expects to be mounted.
const Prefix = "/api/v1/"

const (
	maxQueries   = 4         // reading the audit at once; the others wait their turn
	maxAnswers   = 64        // to queries, whether waiting, at work or being sent
	maxStreams   = 32        // of events
	maxWaiters   = 10_000    // for locks; each holds a connection
	maxPageBytes = 1 << 20   // ends a page early, since one client id can be 64 KB
	maxBodyBytes = 512 << 10 // holds the longest client id with every byte escaped

	queryTimeout  = 20 * time.Second
	clientTimeout = 20 * time.Second // to send a body, or to take an answer
)

// Options configures a [Handler]. Only Hook is required, and the routes of
// locks do without it.
type Options struct {
	Hook *plugin.Hook
	// Store is the hook's audit. Without it, the routes that read it answer 501.
	Store *storage.Store
	// Locks grants the locks. Without it, their routes answer 501.
	Locks *lock.Manager
	// Persistence is the Err method of the server's persist.Store, if it has one.
	Persistence func() error
	// Alerts is the Health method of the hook's alert.Alerter, if it has one.
	Alerts func() alert.Health
	// MQTTAddr is where the server takes plain MQTT, if it does. An empty dashboard says how to connect there.
	MQTTAddr net.Addr
	// Guard decides who is served. The default serves only loopback.
	Guard *Guard
	// Log is told who changed what. The default is slog.Default().
	Log *slog.Logger
}

// A Handler serves the routes under [Prefix], behind its [Guard].
type Handler struct {
	hook  *plugin.Hook
	store *storage.Store
	locks *lock.Manager
	guard *Guard
	log   *slog.Logger
	mux   http.ServeMux

	persistence func() error
	delivery    func() alert.Health
	mqttAddr    net.Addr

	queries, answers, streams, waiters slots

	closed context.Context
	close  context.CancelFunc
}

// A route is one operation of openapi.yaml.
type route struct {
	method, path string // path is a pattern, after Prefix
	roles        []Role // of which a caller needs one, unless it is an admin
	serve        handlerFunc
}

// A handlerFunc either answers, or returns the error to answer with.
type handlerFunc func(http.ResponseWriter, *http.Request) error

func (f handlerFunc) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := f(w, r); err != nil {
		writeError(w, err)
	}
}

func (h *Handler) routes() []route {
	const get, post = http.MethodGet, http.MethodPost
	readers, lockers, admins := []Role{ReadOnly}, []Role{Locks}, []Role{Admin}
	return []route{
		{get, "status", readers, h.status},
		{get, "devices", readers, h.query(h.devices)},
		{get, "device", readers, h.query(h.device)},
		{get, "groups", readers, h.query(h.groups)},
		{get, "why", readers, h.query(h.why)},
		{get, "sessions", readers, h.query(h.sessions)},
		{get, "timeouts", readers, h.query(h.timeouts)},
		{get, "refusals", readers, h.query(h.refusals)},
		{get, "denials", readers, h.query(h.denials)},
		{get, "actions", readers, h.query(h.actions)},
		{get, "timeout-counts", readers, h.query(h.timeoutCounts)},
		{get, "timelines", readers, h.query(h.timelines)},
		{get, "uptime", readers, h.query(h.uptime)},
		{get, "fleet-uptime", readers, h.query(h.fleetUptime)},
		{get, "group-uptime", readers, h.query(h.groupUptime)},
		{get, "incidents", readers, h.query(h.incidents)},
		{get, "incident", readers, h.query(h.incident)},
		{get, "incident-devices", readers, h.query(h.incidentDevices)},
		{get, "alerts", readers, h.query(h.alerts)},
		{get, "advice", readers, h.query(h.advice)},
		{get, "mutes", readers, h.query(h.mutes)},
		{get, "events", readers, h.events},
		{get, "openapi.yaml", readers, serveSpec},
		{post, "kick", admins, h.kick},
		{post, "forget", admins, h.forget},
		{post, "forget-all", admins, h.forgetAll},
		{post, "close-incident", admins, h.closeIncident},
		{post, "set-timeout", admins, h.setTimeout},
		{post, "mute", admins, h.mute},
		{post, "unmute", admins, h.unmute},
		{get, "locks", []Role{ReadOnly, Locks}, h.locking(h.listLocks)},
		{post, "locks/{name}/acquire", lockers, h.locking(h.acquire)},
		{post, "locks/{name}/renew", lockers, h.locking(h.renew)},
		{post, "locks/{name}/release", lockers, h.locking(h.release)},
		{post, "locks/{name}/revoke", admins, h.locking(h.revoke)},
	}
}

// New returns the API of a hook that has been added to its server.
func New(opts Options) *Handler {
	h := &Handler{
		hook: opts.Hook, store: opts.Store, locks: opts.Locks, guard: cmp.Or(opts.Guard, new(Guard)), log: cmp.Or(opts.Log, slog.Default()),
		persistence: opts.Persistence, delivery: opts.Alerts, mqttAddr: opts.MQTTAddr,
		queries: make(slots, maxQueries), answers: make(slots, maxAnswers), streams: make(slots, maxStreams), waiters: make(slots, maxWaiters),
	}
	h.closed, h.close = context.WithCancel(context.Background())

	methods := map[string][]string{}
	for _, r := range h.routes() {
		h.mux.Handle(r.method+" "+Prefix+r.path, h.guard.protect(r.roles, r.serve))
		methods[r.path] = append(methods[r.path], r.method)
	}
	for path, allowed := range methods {
		h.mux.Handle(Prefix+path, h.guard.Public(wrongMethod(strings.Join(allowed, ", "))))
	}
	h.mux.Handle("/", h.guard.Public(handlerFunc(notFound)))
	return h
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.mux.ServeHTTP(w, r) }

// Close ends the event streams and turns away those who wait for a lock, for
// both of which [http.Server.Shutdown] would otherwise wait.
func (h *Handler) Close() { h.close() }

func notFound(_ http.ResponseWriter, r *http.Request) error {
	if strings.HasPrefix(r.URL.Path, Prefix+"locks/") {
		return refuse(http.StatusNotFound, "not_found", "there is no route %.200q; want locks/NAME/acquire, /renew, /release or /revoke, with %%2F for a slash in NAME", r.URL.Path)
	}
	return refuse(http.StatusNotFound, "not_found", "there is no route %.200q; %sopenapi.yaml lists them", r.URL.Path, Prefix)
}

func wrongMethod(allowed string) handlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		w.Header().Set("Allow", allowed)
		return refuse(http.StatusMethodNotAllowed, "method_not_allowed", "%.200q takes %s", r.URL.Path, allowed)
	}
}

//go:embed openapi.yaml
var spec []byte

func serveSpec(w http.ResponseWriter, r *http.Request) error {
	if err := newParams(r).finish(); err != nil {
		return err
	}
	write(w, http.StatusOK, "application/yaml", spec)
	return nil
}

// A question reads its parameters, and returns the work of answering it. The
// two are apart so that a bad request is refused without waiting for a turn.
type question func(*params) answer

// An answer reads the audit, and returns what to encode.
type answer func(context.Context) (any, error)

// query serves a question within the limits on reading the audit.
func (h *Handler) query(ask question) handlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		p := newParams(r)
		work := ask(p)
		if err := p.finish(); err != nil {
			return err
		}
		if h.store == nil {
			return refuse(http.StatusNotImplemented, "no_audit", "this broker keeps no audit")
		}
		if !h.answers.tryTake() {
			return busy("queries")
		}
		defer h.answers.release()
		body, err := h.inTurn(r.Context(), work)
		if err != nil {
			return err
		}
		if file, ok := body.(download); ok {
			file.write(w)
		} else {
			writeJSON(w, http.StatusOK, body)
		}
		return nil
	}
}

func (h *Handler) inTurn(ctx context.Context, work answer) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	select {
	case h.queries <- struct{}{}:
		defer h.queries.release()
		return work(ctx)
	case <-ctx.Done():
		return nil, busy("queries")
	}
}

// slots is a counting semaphore.
type slots chan struct{}

func (s slots) release() { <-s }

func (s slots) tryTake() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false) // a page was measured without it
	if err := enc.Encode(body); err != nil {
		writeError(w, err)
		return
	}
	write(w, status, "application/json", out.Bytes())
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	setHeaders(w, contentType)
	w.WriteHeader(status)
	_ = send(w, body) // the client has gone, so there is nobody to tell
}

func setHeaders(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
}

// send hands data to the client, unless that takes it too long.
func send(w http.ResponseWriter, data []byte) error {
	// An embedder's ResponseWriter may have no deadlines.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(clientTimeout))
	_, err := w.Write(data)
	return err
}
