// Package lockwire is the JSON of lock requests and their answers, which HTTP and
// MQTT share.
package lockwire

import (
	"errors"
	"math"
	"net/http"
	"time"

	"github.com/keepwatch/keepwatch/keepalive/lock"
)

// Acquire asks for a lock.
type Acquire struct {
	Owner     string `json:"owner"`
	TTL       Millis `json:"ttl_ms"`
	Wait      Millis `json:"wait_ms"`
	RequestID string `json:"request_id,omitempty"`
}

// Request returns what a caller with the given identity asks for.
func (a Acquire) Request(name, identity string) lock.Request {
	return lock.Request{
		Name: name, Claimant: lock.Claimant{Identity: identity, Owner: a.Owner},
		TTL: a.TTL.Duration(), Wait: a.Wait.Duration(), ID: a.RequestID,
	}
}

// Claim renews or releases a lock.
type Claim struct {
	Owner string `json:"owner"`
	Token int64  `json:"token"`
}

// Grant returns the grant that a caller with the given identity claims to hold.
func (c Claim) Grant(name, identity string) lock.Grant {
	return lock.Grant{Name: name, Claimant: lock.Claimant{Identity: identity, Owner: c.Owner}, Token: c.Token}
}

// Grant is one holding of a lock.
type Grant struct {
	Name      string    `json:"name"`
	Owner     string    `json:"owner"`
	Identity  string    `json:"identity"`
	Token     int64     `json:"token"`
	TTL       Millis    `json:"ttl_ms"`
	GrantedAt time.Time `json:"granted_at"`
	ExpiresAt time.Time `json:"expires_at"`
}

// Of returns the JSON form of g. It leaves out the request id, which would let
// another caller of the same identity pose as a repeat.
func Of(g lock.Grant) *Grant {
	date := func(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }
	return &Grant{g.Name, g.Owner, g.Identity, g.Token, Millis(g.TTL.Milliseconds()), date(g.GrantedAt), date(g.ExpiresAt)}
}

// Grant undoes [Of].
func (g Grant) Grant() lock.Grant {
	return lock.Grant{
		Name: g.Name, Claimant: lock.Claimant{Identity: g.Identity, Owner: g.Owner}, Token: g.Token,
		TTL: g.TTL.Duration(), GrantedAt: g.GrantedAt, ExpiresAt: g.ExpiresAt,
	}
}

// Millis is a duration in milliseconds.
type Millis int64

// Duration saturates, so that a huge value is refused and not wrapped around.
func (m Millis) Duration() time.Duration {
	const limit = Millis(math.MaxInt64 / time.Millisecond)
	return time.Duration(max(-limit, min(m, limit))) * time.Millisecond
}

// Anonymous is the identity of every caller that has not authenticated.
const Anonymous = "anonymous"

// A Refusal says why a request failed.
type Refusal struct {
	Status  int    `json:"-"` // in HTTP
	Code    string `json:"code"`
	Message string `json:"message"`
	Holder  *Grant `json:"holder,omitempty"` // if Code is "held"
}

const codeHeld = "held"

var causes = []struct {
	err    error
	status int
	code   string
}{
	{lock.ErrInvalid, http.StatusBadRequest, "bad_request"},
	{lock.ErrNotHolder, http.StatusConflict, "not_holder"},
	{lock.ErrLost, http.StatusGone, "lost"},
	{lock.ErrNotHeld, http.StatusNotFound, "not_held"},
	{lock.ErrLimit, http.StatusTooManyRequests, "limit"},
	{lock.ErrUnavailable, http.StatusServiceUnavailable, "unavailable"},
}

// Refuse describes an error of package lock. Any other counts as unavailable.
func Refuse(err error) *Refusal {
	if held, ok := errors.AsType[*lock.HeldError](err); ok {
		return &Refusal{http.StatusConflict, codeHeld, err.Error(), Of(held.Holder)}
	}
	cause := causes[len(causes)-1]
	for _, c := range causes {
		if errors.Is(err, c.err) {
			cause = c
			break
		}
	}
	return &Refusal{Status: cause.status, Code: cause.code, Message: err.Error()}
}

// Cause undoes [Refuse]: it returns the error of package lock that a code stands
// for, or nil.
func Cause(code string, holder *Grant) error {
	if code == codeHeld && holder != nil {
		return &lock.HeldError{Holder: holder.Grant()}
	}
	for _, c := range causes {
		if c.code == code {
			return c.err
		}
	}
	return nil
}
