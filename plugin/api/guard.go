package api

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/keepwatch/keepwatch/internal/wording"
)

// A Role says what a token allows.
type Role string

// The roles.
const (
	ReadOnly Role = "read-only" // may ask
	Locks    Role = "locks"     // may use and list locks, and nothing else
	Admin    Role = "admin"     // may do everything
)

var roles = []Role{ReadOnly, Admin, Locks}

// A Token admits whoever sends "Authorization: Bearer " and its Secret.
type Token struct {
	// Name is the caller's identity. Two tokens may share one, so that a secret
	// can be replaced without a gap.
	Name   string
	Role   Role
	Secret string // at least 16 printable ASCII characters, without spaces
}

// minSecret puts a random secret beyond guessing, so failures need no throttle.
const minSecret = 16

// Validate reports what is wrong with the token, without quoting its secret.
func (t Token) Validate() error {
	switch {
	case t.Name == "":
		return fmt.Errorf("a token with the role %q has no name", t.Role)
	case !slices.Contains(roles, t.Role):
		return fmt.Errorf("token %q has the role %q, want one of %s", t.Name, t.Role, wording.List(roles))
	case len(t.Secret) < minSecret:
		return fmt.Errorf("token %q is shorter than %d characters; make one with: openssl rand -hex 32", t.Name, minSecret)
	case strings.ContainsFunc(t.Secret, func(r rune) bool { return r <= ' ' || r > '~' }):
		return fmt.Errorf("token %q has a space, or a character that is not printable ASCII", t.Name)
	}
	return nil
}

// A Caller is who made a request.
type Caller struct {
	Name string // of the token; "" on loopback when there are no tokens
	Role Role
}

type callerKey struct{}

// CallerFrom returns the caller of a request that a [Guard] has admitted.
func CallerFrom(ctx context.Context) Caller {
	c, _ := ctx.Value(callerKey{}).(Caller)
	return c
}

// A Guard decides who is served. With tokens, every caller needs one. Without,
// as in the zero Guard, callers on loopback are admins and all others are
// refused. Either way, a web page from elsewhere can neither read nor act.
//
// It is safe for concurrent use.
type Guard struct {
	credentials atomic.Pointer[[]credential] // nil if there are none
	origins     http.CrossOriginProtection
}

type credential struct {
	Caller
	digest [sha256.Size]byte // hides the secret's length from the comparison
}

// SetTokens replaces the tokens, or after an error leaves them as they were.
// Event streams whose token is gone are ended.
func (g *Guard) SetTokens(tokens []Token) error {
	if len(tokens) == 0 {
		g.credentials.Store(nil)
		return nil
	}
	all := make([]credential, len(tokens))
	for i, t := range tokens {
		if err := t.Validate(); err != nil {
			return err
		}
		if j := slices.IndexFunc(tokens, func(u Token) bool { return u.Secret == t.Secret }); j < i {
			return fmt.Errorf("tokens %q and %q have the same secret", tokens[j].Name, t.Name)
		}
		all[i] = credential{Caller{t.Name, t.Role}, sha256.Sum256([]byte(t.Secret))}
	}
	g.credentials.Store(&all)
	return nil
}

// Protect serves next to admins and to callers that have role.
func (g *Guard) Protect(role Role, next http.Handler) http.Handler {
	return g.protect([]Role{role}, next)
}

func (g *Guard) protect(roles []Role, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := g.identify(r)
		if err == nil && caller.Role != Admin && !slices.Contains(roles, caller.Role) {
			err = refuse(http.StatusForbidden, "forbidden", "token %q has the role %s, and this needs %s", caller.Name, caller.Role, wording.List(roles))
		}
		if err != nil {
			writeError(w, err)
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, caller)))
	})
}

// Public is for what holds no data, such as the dashboard's files, which a
// browser must load before it can ask for a token. It needs none, and may be
// linked to. Without tokens it still serves only loopback.
func (g *Guard) Public(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.credentials.Load() == nil {
			if err := checkLocal(r); err != nil {
				writeError(w, err)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

func (g *Guard) identify(r *http.Request) (Caller, error) {
	// The standard check lets every GET pass, so it is shown a POST.
	if g.origins.Check(&http.Request{Method: http.MethodPost, Host: r.Host, URL: r.URL, Header: r.Header}) != nil {
		return Caller{}, refuse(http.StatusForbidden, "cross_origin", "requests from other web pages are refused")
	}
	credentials := g.credentials.Load()
	if credentials == nil {
		return Caller{Role: Admin}, checkLocal(r)
	}

	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return Caller{}, refuse(http.StatusUnauthorized, "unauthorized", "a token is needed, in the header Authorization: Bearer TOKEN")
	}
	var caller Caller
	digest := sha256.Sum256([]byte(strings.TrimSpace(secret)))
	for _, c := range *credentials {
		if subtle.ConstantTimeCompare(digest[:], c.digest[:]) == 1 {
			caller = c.Caller
		}
	}
	if caller.Role == "" {
		return Caller{}, refuse(http.StatusUnauthorized, "unauthorized", "the token is not known to this broker")
	}
	return caller, nil
}

// checkLocal refuses a request from another machine, also through a proxy on
// this one. It refuses other host names too: whoever owns a name can point it
// at 127.0.0.1, and their page is then of the same origin.
func checkLocal(r *http.Request) error {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	if !peer.Addr().IsLoopback() || r.Header.Get("Forwarded") != "" || r.Header.Get("X-Forwarded-For") != "" {
		return refuse(http.StatusForbidden, "not_local", "this broker has no tokens, so it serves only direct callers on loopback")
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	if addr, _ := netip.ParseAddr(host); !addr.IsLoopback() && !strings.EqualFold(host, "localhost") {
		return refuse(http.StatusForbidden, "not_local", "this broker has no tokens, so it answers only as localhost or a loopback address, not as %q", host)
	}
	return nil
}
