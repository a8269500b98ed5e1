// Package lock grants exclusive, named claims that are kept alive by heartbeats.
//
// A [Manager] takes requests and keeps the waiters in line. A [Store] makes each
// decision one durable step. [Hold] does the heartbeats for a caller, through a
// Manager or a remote [Locker].
//
// A lock cannot stop a holder that was paused from acting after it has expired.
// Whatever the lock protects should therefore remember the highest token it has
// seen, and refuse a lower one.
package lock

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// The limits on requests.
const (
	MaxText = 256 // bytes in a name, an owner or a request id
	MinTTL  = 100 * time.Millisecond
	MaxTTL  = 24 * time.Hour

	maxWait     = time.Hour
	maxWaiters  = 1000      // for one name
	maxLocks    = 1_000_000 // held at once
	maxIdentity = 2000
)

// A Claimant is who asks for a lock, or holds it.
type Claimant struct {
	// Identity is who the caller has proved to be. A server sets it from its own
	// authentication, never from the request, so nobody can act as another.
	Identity string
	// Owner is what the caller calls itself.
	Owner string
}

// A Request asks for a lock.
type Request struct {
	Name string
	Claimant
	TTL  time.Duration // how long the lock lasts after each heartbeat
	Wait time.Duration // how long to wait in line, up to an hour; 0 is not at all

	// ID, if set, makes the request safe to repeat: while the first is held or
	// waiting, a repeat gets the same grant or place.
	ID string
}

// A Grant is one holding of a lock.
type Grant struct {
	Name string
	Claimant
	// Token is above that of every earlier grant of the name.
	Token     int64
	TTL       time.Duration
	GrantedAt time.Time
	ExpiresAt time.Time // at the earliest
	RequestID string
}

// A Waiter is a request that waits in line.
type Waiter struct {
	Claimant
	TTL       time.Duration
	Until     time.Time
	RequestID string
	Via       int64 // the manager that it waits at; see [Tx]
}

// A Lock is the state of one name. If its Token is 0, it is free and nobody waits.
type Lock struct {
	Grant
	Waiters []Waiter // first come first
	// RepeatedVia is the manager that last answered a repeat of the grant's request,
	// or 0; see [Tx].
	RepeatedVia int64
}

// An End is the end of a grant.
type End struct {
	Grant
	At     time.Time
	Reason EndReason
	By     string // the identity that revoked it
}

// EndReason says why a grant ended.
type EndReason string

// The reasons for which a grant ends.
const (
	Released     EndReason = "released"
	Expired      EndReason = "expired"
	Revoked      EndReason = "revoked"
	SessionEnded EndReason = "session_ended" // it was tied to a connection
)

// EndReasons lists every EndReason.
func EndReasons() []EndReason { return []EndReason{Released, Expired, Revoked, SessionEnded} }

// The errors of a [Locker] wrap one of these, or are a [*HeldError].
var (
	ErrInvalid     = errors.New("invalid request")
	ErrNotHolder   = errors.New("held by another owner")
	ErrLost        = errors.New("not held under this token any more")
	ErrNotHeld     = errors.New("not held")
	ErrLimit       = errors.New("limit reached")
	ErrUnavailable = errors.New("locks are unavailable")
)

// A HeldError refuses a lock that someone else holds.
type HeldError struct{ Holder Grant }

func (e *HeldError) Error() string {
	return fmt.Sprintf("lock %q is held by %q until at least %s",
		e.Holder.Name, e.Holder.Owner, e.Holder.ExpiresAt.UTC().Format(time.RFC3339))
}

// Validate reports what is wrong with the request, if anything.
func (r Request) Validate() error {
	switch {
	case r.TTL < MinTTL || r.TTL > MaxTTL:
		return fmt.Errorf("%w: the time to live is %v, want %v to %v", ErrInvalid, r.TTL, MinTTL, MaxTTL)
	case r.Wait < 0 || r.Wait > maxWait:
		return fmt.Errorf("%w: the wait is %v, want 0 to %v", ErrInvalid, r.Wait, maxWait)
	case r.ID != "" && !plain(r.ID):
		return badText("request id")
	case len(r.Identity) > maxIdentity || !utf8.ValidString(r.Identity) || strings.ContainsRune(r.Identity, 0):
		return fmt.Errorf("%w: the caller's identity must be text of at most %d bytes", ErrInvalid, maxIdentity)
	}
	return validate(r.Name, r.Owner)
}

// validateClaim reports what is wrong with the fields by which a holder names its grant.
func validateClaim(g Grant) error {
	if g.Token == 0 {
		return fmt.Errorf("%w: token is required; it is in the answer to acquire", ErrInvalid)
	}
	return validate(g.Name, g.Owner)
}

func validate(name, owner string) error {
	switch {
	case !plain(name):
		return badText("name")
	case strings.ContainsAny(name, "+#") || name == "." || name == ".." || name == "/":
		return fmt.Errorf("%w: the name %q does not fit in a topic or a URL", ErrInvalid, name)
	case !plain(owner):
		return badText("owner")
	}
	return nil
}

func plain(s string) bool {
	return s != "" && len(s) <= MaxText && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

func badText(what string) error {
	return fmt.Errorf("%w: the %s must be 1 to %d bytes of text, without control characters", ErrInvalid, what, MaxText)
}
