package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/keepwatch/keepwatch/internal/lockwire"
	"github.com/keepwatch/keepwatch/keepalive/lock"
)

var errStopping = fmt.Errorf("%w: the broker is stopping", lock.ErrUnavailable)

// Identity is the caller as a lock knows it.
func (c Caller) Identity() string {
	if c.Name == "" {
		return lockwire.Anonymous
	}
	return "token:" + c.Name
}

// locking serves a route that needs the lock manager, and words its errors.
func (h *Handler) locking(serve handlerFunc) handlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		if h.locks == nil {
			return refuse(http.StatusNotImplemented, "no_locks", "this broker serves no locks")
		}
		err := serve(w, r)
		if _, worded := errors.AsType[*Error](err); err == nil || worded {
			return err
		}
		no := lockwire.Refuse(err)
		return &Error{Status: no.Status, Code: no.Code, Message: no.Message, Holder: no.Holder}
	}
}

func (h *Handler) acquire(w http.ResponseWriter, r *http.Request) error {
	var body lockwire.Acquire
	if err := readBody(w, r, &body); err != nil {
		return err
	}
	wanted, take := body.Request(r.PathValue("name"), CallerFrom(r.Context()).Identity()), h.locks.Acquire
	if wanted.Wait > 0 {
		// Over HTTP/2, a write deadline that passes ends the request.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
		take = h.waitFor
	}
	g, err := take(r.Context(), wanted)
	return writeGrant(w, g, err)
}

// waitFor acquires a lock as one of a bounded number of waiters.
func (h *Handler) waitFor(ctx context.Context, wanted lock.Request) (lock.Grant, error) {
	if !h.waiters.tryTake() {
		wanted.Wait = 0 // a free lock needs no place in line
		g, err := h.locks.Acquire(ctx, wanted)
		if _, held := errors.AsType[*lock.HeldError](err); held {
			err = fmt.Errorf("%w: %d requests already wait for locks", lock.ErrLimit, cap(h.waiters))
		}
		return g, err
	}
	defer h.waiters.release()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.closed, cancel)()
	g, err := h.locks.Acquire(ctx, wanted)
	if errors.Is(err, context.Canceled) && h.closed.Err() != nil {
		err = errStopping
	}
	return g, err
}

func (h *Handler) renew(w http.ResponseWriter, r *http.Request) error {
	claim, err := readClaim(w, r)
	if err != nil {
		return err
	}
	g, err := h.locks.Renew(r.Context(), claim)
	return writeGrant(w, g, err)
}

func (h *Handler) release(w http.ResponseWriter, r *http.Request) error {
	claim, err := readClaim(w, r)
	if err != nil {
		return err
	}
	// It counts even if the caller does not stay for the answer, like a closing tab.
	if err := h.locks.Release(context.WithoutCancel(r.Context()), claim); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (h *Handler) revoke(w http.ResponseWriter, r *http.Request) error {
	// A token in the body would look like a condition, so it is refused.
	if r.ContentLength == 0 {
		if err := newParams(r).finish(); err != nil {
			return err
		}
	} else if err := readBody(w, r, &struct{}{}); err != nil {
		return err
	}
	caller := CallerFrom(r.Context())
	g, err := h.revokeFor(r, r.PathValue("name"))
	if err == nil {
		h.log.Info("revoked a lock", "lock", g.Name, "owner", g.Owner, "token", g.Token, "caller", caller.Name, "from", r.RemoteAddr)
	}
	return writeGrant(w, g, err)
}

// revokeFor goes through the hook if the locks are its own, so that its audit lists the action.
func (h *Handler) revokeFor(r *http.Request, name string) (lock.Grant, error) {
	if h.hook != nil && h.hook.Locks() == h.locks {
		return h.operator(r).Revoke(r.Context(), name)
	}
	return h.locks.Revoke(r.Context(), name, CallerFrom(r.Context()).Identity())
}

func readClaim(w http.ResponseWriter, r *http.Request) (lock.Grant, error) {
	var body lockwire.Claim
	if err := readBody(w, r, &body); err != nil {
		return lock.Grant{}, err
	}
	return body.Grant(r.PathValue("name"), CallerFrom(r.Context()).Identity()), nil
}

func writeGrant(w http.ResponseWriter, g lock.Grant, err error) error {
	if err == nil {
		writeJSON(w, http.StatusOK, lockwire.Of(g))
	}
	return err
}

// A heldLock is an item of the list of locks.
type heldLock struct {
	lockwire.Grant
	Waiters []waiter `json:"waiters"`
}

type waiter struct {
	Owner    string          `json:"owner"`
	Identity string          `json:"identity"`
	TTL      lockwire.Millis `json:"ttl_ms"`
	Until    time.Time       `json:"until_at"`
}

func describe(l lock.Lock) heldLock {
	held := heldLock{*lockwire.Of(l.Grant), make([]waiter, len(l.Waiters))}
	for i, w := range l.Waiters {
		held.Waiters[i] = waiter{w.Owner, w.Identity, millis(w.TTL), w.Until.UTC().Truncate(time.Millisecond)}
	}
	return held
}

// lock undoes [describe].
func (h heldLock) lock() lock.Lock {
	l := lock.Lock{Grant: h.Grant.Grant()}
	for _, w := range h.Waiters {
		l.Waiters = append(l.Waiters, lock.Waiter{
			Claimant: lock.Claimant{Identity: w.Identity, Owner: w.Owner}, TTL: w.TTL.Duration(), Until: w.Until,
		})
	}
	return l
}

// listLocks takes no turn at the audit, so a slow query does not delay it.
func (h *Handler) listLocks(w http.ResponseWriter, r *http.Request) error {
	p := newParams(r)
	prefix, after, limit := p.text("prefix"), p.text("cursor"), p.limit()
	if err := p.finish(); err != nil {
		return err
	}
	if !h.answers.tryTake() {
		return busy("queries")
	}
	defer h.answers.release()
	locks, err := h.locks.List(r.Context(), lock.Query{Prefix: prefix, After: after, Limit: limit + 1})
	if err != nil {
		return err
	}
	list := page{Items: []json.RawMessage{}}
	for i, l := range locks {
		if list.full(limit) {
			list.Next = &locks[i-1].Name
			break
		}
		item, err := json.Marshal(describe(l))
		if err != nil {
			return err
		}
		list.add(item)
	}
	writeJSON(w, http.StatusOK, list)
	return nil
}
