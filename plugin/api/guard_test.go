package api

import (
	"cmp"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var whoami = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, CallerFrom(r.Context()).Name) })

func TestGuard(t *testing.T) {
	var open, locked Guard
	require.NoError(t, locked.SetTokens([]Token{admin, viewer}))
	type headers = map[string]string
	for name, c := range map[string]struct {
		guard               *Guard
		peer, host          string
		headers             headers
		read, write, public string // the codes of refusal
	}{
		"loopback":            {guard: &open},
		"IPv6":                {guard: &open, peer: "[::1]:1", host: "[::1]:8183"},
		"localhost":           {guard: &open, host: "LocalHost"},
		"own page":            {guard: &open, headers: headers{"Sec-Fetch-Site": "same-origin", "Origin": "http://127.0.0.1:8183"}},
		"other machine":       {&open, "192.0.2.1:1", "", nil, "not_local", "not_local", "not_local"},
		"proxied":             {&open, "", "", headers{"X-Forwarded-For": "192.0.2.1"}, "not_local", "not_local", "not_local"},
		"rebound name":        {&open, "", "localhost.example:8183", headers{"Sec-Fetch-Site": "same-origin"}, "not_local", "not_local", "not_local"},
		"other site":          {&open, "", "", headers{"Sec-Fetch-Site": "cross-site"}, "cross_origin", "cross_origin", ""},
		"other port":          {&open, "", "", headers{"Sec-Fetch-Site": "same-site"}, "cross_origin", "cross_origin", ""},
		"old browser":         {&open, "", "", headers{"Origin": "http://example.com"}, "cross_origin", "cross_origin", ""},
		"sandboxed frame":     {&open, "", "", headers{"Origin": "null"}, "cross_origin", "cross_origin", ""},
		"no token":            {&locked, "", "", nil, "unauthorized", "unauthorized", ""},
		"empty token":         {&locked, "", "", headers{"Authorization": "Bearer "}, "unauthorized", "unauthorized", ""},
		"wrong token":         {&locked, "", "", headers{"Authorization": "Bearer " + admin.Secret[1:]}, "unauthorized", "unauthorized", ""},
		"read-only token":     {&locked, "", "", headers{"Authorization": "bearer " + viewer.Secret}, "", "forbidden", ""},
		"admin from far away": {&locked, "192.0.2.1:1", "broker.example", headers{"Authorization": "Bearer " + admin.Secret}, "", "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := local(http.MethodGet, "", "")
			r.RemoteAddr, r.Host = cmp.Or(c.peer, r.RemoteAddr), cmp.Or(c.host, r.Host)
			for name, value := range c.headers {
				r.Header.Set(name, value)
			}
			assert.Equal(t, c.read, refusal(t, serve(c.guard.Protect(ReadOnly, whoami), r)).Code)
			assert.Equal(t, c.write, refusal(t, serve(c.guard.Protect(Admin, whoami), r)).Code)
			assert.Equal(t, c.public, refusal(t, serve(c.guard.Public(whoami), r)).Code)
		})
	}
}

func TestBadTokensLeaveTheOldOnes(t *testing.T) {
	var g Guard
	require.NoError(t, g.SetTokens([]Token{viewer}))
	for want, bad := range map[string]Token{
		"has no name":      {Role: Admin, Secret: viewer.Secret},
		"read-only, admin": {Name: "x", Role: "root", Secret: viewer.Secret},
		"shorter than 16":  {Name: "x", Role: Admin, Secret: "hunter2"},
		"not printable":    {Name: "x", Role: Admin, Secret: viewer.Secret + "\r"},
		"the same secret":  {Name: "x", Role: ReadOnly, Secret: admin.Secret},
	} {
		err := g.SetTokens([]Token{admin, bad})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), bad.Secret)
	}
	r := local(http.MethodGet, "", "")
	r.Header.Set("Authorization", "Bearer "+viewer.Secret)
	assert.Equal(t, viewer.Name, serve(g.Protect(ReadOnly, whoami), r).Body.String())
}

func TestEveryRouteIsGuarded(t *testing.T) {
	h := New(Options{})
	require.NoError(t, h.guard.SetTokens([]Token{viewer}))
	for _, route := range h.routes() {
		r := local(route.method, route.path, "")
		assert.Equal(t, "unauthorized", refusal(t, serve(h, r)).Code, route.path)
		if r.Header.Set("Authorization", "Bearer "+viewer.Secret); route.method != http.MethodGet {
			assert.Equal(t, "forbidden", refusal(t, serve(h, r)).Code, route.path)
		}
	}
}
