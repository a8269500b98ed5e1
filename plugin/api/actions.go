package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage"
)

// maxTimeout is far below the point at which a time.Duration overflows.
const maxTimeout = 366 * 24 * time.Hour

type target struct {
	ClientID string `json:"client_id"`
}

type timeoutChange struct {
	target
	Millis *int64 `json:"timeout_ms"` // a pointer, since 0 is unlimited and must be meant
}

func (h *Handler) actions(p *params) answer {
	w, at := p.window(), p.paging()
	q := storage.ActionQuery{
		ClientID: p.text("client_id"), Target: p.text("target"), Actor: p.text("actor"), Kind: choice(p, "action", storage.ActionKinds()),
		Since: w.Since, Until: w.Until, Page: storage.Page{Before: at.cursor, Limit: at.limit + 1},
	}
	return func(ctx context.Context) (any, error) {
		return collect(h.store.Actions(ctx, q), columns.Actions, at.limit, func(a storage.Action) int64 { return a.ID })
	}
}

// operator acts in the name of a request's caller.
func (h *Handler) operator(r *http.Request) plugin.Operator {
	return h.hook.As(plugin.Actor{Name: CallerFrom(r.Context()).Identity(), RemoteAddr: r.RemoteAddr})
}

func (h *Handler) kick(w http.ResponseWriter, r *http.Request) error {
	var t target
	if err := readBody(w, r, &t); err != nil {
		return err
	}
	return h.act(w, r, t, h.operator(r).KickAnywhere, "kicked a client")
}

func (h *Handler) forget(w http.ResponseWriter, r *http.Request) error {
	var t target
	if err := readBody(w, r, &t); err != nil {
		return err
	}
	forget := func(_ context.Context, clientID string) error { return h.operator(r).Forget(clientID) }
	return h.act(w, r, t, forget, "forgot a device")
}

func (h *Handler) setTimeout(w http.ResponseWriter, r *http.Request) error {
	var c timeoutChange
	if err := readBody(w, r, &c); err != nil {
		return err
	}
	if c.Millis == nil || *c.Millis < 0 || *c.Millis > maxTimeout.Milliseconds() {
		return badRequest("timeout_ms must be from 1 to %d, or 0 for unlimited", maxTimeout.Milliseconds())
	}
	timeout := time.Duration(*c.Millis) * time.Millisecond
	set := func(ctx context.Context, clientID string) error {
		err := h.operator(r).SetTimeout(clientID, timeout)
		if errors.Is(err, plugin.ErrNotConnected) {
			return cmp.Or(h.elsewhere(ctx, clientID), err)
		}
		return err
	}
	return h.act(w, r, c.target, set, "changed a timeout", "timeout", timeout)
}

// elsewhere returns an error that names the broker of a client, if that is another.
func (h *Handler) elsewhere(ctx context.Context, clientID string) error {
	if h.store == nil || !h.store.Shared() {
		return nil
	}
	for s, err := range h.store.Sessions(ctx, storage.SessionQuery{ClientID: clientID, OpenOnly: true}) {
		if err != nil {
			return err
		}
		if s.Node != h.hook.Node() {
			e := refuse(http.StatusConflict, "other_broker", "client %q is on broker %q; send this request there", clientID, s.Node)
			e.Node = s.Node
			return e
		}
	}
	return nil
}

// act does something to a client, and logs who asked for it.
func (h *Handler) act(w http.ResponseWriter, r *http.Request, t target, do func(ctx context.Context, clientID string) error, done string, attrs ...any) error {
	if t.ClientID == "" {
		return badRequest("client_id is required")
	}
	ctx, cancel := context.WithTimeout(r.Context(), queryTimeout) // a shared store may be asked
	defer cancel()
	if err := do(ctx, t.ClientID); err != nil {
		return err
	}
	h.log.With(attrs...).Info(done, "client", t.ClientID, "caller", CallerFrom(r.Context()).Name, "from", r.RemoteAddr)
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// readBody decodes one JSON object, which may have no fields but those of into.
func readBody(w http.ResponseWriter, r *http.Request, into any) error {
	if err := newParams(r).finish(); err != nil {
		return err
	}
	conn := http.NewResponseController(w) // an embedder's may have no deadlines
	_ = conn.SetReadDeadline(time.Now().Add(clientTimeout))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return refuse(http.StatusRequestEntityTooLarge, "too_large", "the body is over %d bytes", maxBodyBytes)
	} else if err != nil {
		return badRequest("read the body: %v", err)
	}
	_ = conn.SetReadDeadline(time.Time{}) // or it would cancel a handler that waits

	in := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
	in.DisallowUnknownFields()
	if err := in.Decode(into); err != nil {
		return badRequest("the body is not the JSON object that this route takes: %v", err)
	}
	_, errAfter := in.Token()
	if !errors.Is(errAfter, io.EOF) {
		return badRequest("the body goes on after its JSON object")
	}
	return nil
}
