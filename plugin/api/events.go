package api

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/inventory"
)

const (
	// maxBacklog is what may wait for one stream: about 3,500 events.
	maxBacklog = 1 << 20
	// heartbeat keeps proxies from closing a quiet stream, and finds dead peers.
	heartbeat = 15 * time.Second
)

var eventTypes = []string{"connected", "timed_out", "ended", "stalled", "presence", "forgotten", "refused", "denied", "alert"}

var forgottenColumns = []report.Column[plugin.Forgotten]{
	{Name: "client_id", Value: func(f *plugin.Forgotten) report.Value { return report.Text(f.ClientID) }},
	{Name: "seq", Value: func(f *plugin.Forgotten) report.Value { return report.Int(f.Seq) }},
}

// events streams the hook's events as server-sent events.
func (h *Handler) events(w http.ResponseWriter, r *http.Request) error {
	p := newParams(r)
	s := &stream{clientID: p.text("client_id"), types: parsed(p, "types", eventTypes, parseTypes), ready: make(chan struct{}, 1)}
	if err := p.finish(); err != nil {
		return err
	}
	if !h.streams.tryTake() {
		return busy("event streams")
	}
	defer h.streams.release()
	defer h.hook.Subscribe(func(e plugin.Event) { s.put(e, h.hook.Inventory()) })()

	setHeaders(w, "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no") // or nginx holds events back
	conn := http.NewResponseController(w)
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for out := []byte(": subscribed\n\n"); r.Method != http.MethodHead && send(w, out) == nil && conn.Flush() == nil; {
		select {
		case <-s.ready:
			out = s.take()
		case <-beat.C:
			out = []byte(":\n\n")
		case <-r.Context().Done():
			return nil
		case <-h.closed.Done():
			return nil
		}
		if caller, err := h.guard.identify(r); err != nil || caller != CallerFrom(r.Context()) {
			break // its token has been withdrawn
		}
	}
	return nil
}

func parseTypes(list string) ([]string, error) {
	types := strings.Split(list, ",")
	for _, t := range types {
		if !slices.Contains(eventTypes, t) {
			return nil, badRequest("want some of %s, with commas between", wording.List(eventTypes))
		}
	}
	return types, nil
}

// A stream holds the text that one client has yet to be sent. put never waits
// for the client, so the hook's own, far longer, queue stays empty.
type stream struct {
	clientID string // "" for all
	types    []string
	ready    chan struct{} // has a value when there is something to take

	mu      sync.Mutex
	backlog []byte
	missed  int // events that came after the backlog was full
}

func (s *stream) put(e plugin.Event, listed *inventory.Inventory) {
	nameOf := func(clientID string) string {
		d, _ := listed.Lookup(clientID)
		return d.Name
	}
	switch e := e.(type) {
	case plugin.Connected:
		e.Name = nameOf(e.ClientID)
		put(s, "connected", e.ClientID, columns.Sessions, e.Session)
	case plugin.TimedOut:
		e.Name = nameOf(e.ClientID)
		put(s, "timed_out", e.ClientID, columns.Timeouts, e.Timeout)
	case plugin.Ended:
		e.Name = nameOf(e.ClientID)
		put(s, "ended", e.ClientID, columns.Sessions, e.Session)
	case plugin.Stalled: // concerns every client
		put(s, "stalled", s.clientID, columns.Stalls, e.Stall)
	case plugin.PresenceChanged:
		put(s, "presence", e.ClientID, columns.Devices, e.Device)
	case plugin.Refused:
		e.Name = nameOf(e.ClientID)
		put(s, "refused", e.ClientID, columns.Refusals, e.Refusal)
	case plugin.PublishDenied:
		e.Name = nameOf(e.ClientID)
		put(s, "denied", e.ClientID, columns.Denials, e.Denial)
	case plugin.AlertChanged:
		if s.clientID == "" || slices.Contains(e.Devices, s.clientID) {
			put(s, "alert", s.clientID, columns.Alerts, e.Alert)
		}
	case plugin.Forgotten:
		put(s, "forgotten", e.ClientID, forgottenColumns, e)
	}
}

func put[T any](s *stream, name, clientID string, cols []report.Column[T], row T) {
	if s.clientID != "" && s.clientID != clientID || !slices.Contains(s.types, name) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.backlog) >= maxBacklog {
		s.missed++
		return
	}
	s.backlog = fmt.Appendf(s.backlog, "event: %s\ndata: ", name)
	s.backlog = append(report.AppendObject(s.backlog, cols, &row), "\n\n"...)
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

// take returns the backlog, and after it word of what did not fit.
func (s *stream) take() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	out := s.backlog
	if s.missed > 0 {
		out = fmt.Appendf(out, "event: missed\ndata: {\"count\":%d}\n\n", s.missed)
	}
	s.backlog, s.missed = nil, 0
	return out
}
