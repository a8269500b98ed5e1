package api

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/keepalive/lock"
)

func start(t testing.TB, h http.HandlerFunc) Client {
	web := httptest.NewServer(h)
	t.Cleanup(web.Close)
	return Client{URL: web.URL}
}

func TestLockRoutes(t *testing.T) {
	f, schemas := newFixture(t), loadSpec(t).Components.Schemas
	for _, step := range []struct {
		route, body string
		status      int
		code        string
	}{
		{"a%2Fb/acquire", `{"owner":"a","ttl_ms":60000,"wait_ms":0}`, 200, ""},
		{"a%2Fb/acquire", `{"owner":"b","ttl_ms":60000,"wait_ms":1}`, 409, "held"},
		{"a%2Fb/renew", `{"owner":"a","token":1}`, 200, ""},
		{"a%2Fb/renew", `{"owner":"b","token":1}`, 409, "not_holder"},
		{"a%2Fb/renew", `{"owner":"a"}`, 400, "bad_request"},
		{"a%2Fb/release", `{"owner":"a","token":1}`, 204, ""},
		{"a%2Fb/release", `{"owner":"a","token":1}`, 410, "lost"},
		{"a/b/acquire", `{"owner":"a","ttl_ms":60000}`, 404, "not_found"},
		{"a/acquire", `{"owner":"a"}`, 400, "bad_request"},
		{"a/acquire", `{"owner":"a","ttl_ms":9223372036854775807}`, 400, "bad_request"},
		{"a/acquire", `{"owner":"a","ttl_ms":60000,"identity":"token:ops"}`, 400, "bad_request"},
		{"a/acquire", `{"owner":"a","ttl_ms":60000}`, 200, ""},
		{"a/revoke", `{"token":1}`, 400, "bad_request"},
		{"a/revoke", ``, 200, ""},
		{"a/revoke", `{}`, 404, "not_held"},
	} {
		w := serve(f, local(http.MethodPost, "locks/"+step.route, step.body))
		require.Equal(t, step.status, w.Code, "%v: %s", step, w.Body)
		assert.Equal(t, step.code, refusal(t, w).Code, step)
		if w.Code == http.StatusOK {
			conforms(t, schemas["Grant"], w.Body.Bytes())
		}
	}
	assert.Equal(t, "no_locks", refusal(t, serve(New(Options{}), local(http.MethodGet, "locks", ""))).Code)
}

func TestNamesSurviveThePath(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"a/b", "a/../b", "//", "/a/", "%2F", "a b?c=d&e", "ü;:@", "acquire", strings.Repeat("n", lock.MaxText)} {
		g := f.take(name, "a")
		assert.Equal(t, name, g.Name)
		assert.NoError(t, f.client.Release(t.Context(), g))
	}
	for _, name := range []string{"", "..", "a#"} {
		_, err := f.client.Revoke(t.Context(), name)
		assert.ErrorIs(t, err, lock.ErrInvalid)
	}
}

func TestTokensScopeOwners(t *testing.T) {
	var ends []lock.End
	m, err := lock.NewManager(t.Context(), lock.NewMemory(func(_ context.Context, tx *lock.Tx) error {
		ends = append(ends, tx.Ended...)
		return nil
	}, nil, 0))
	require.NoError(t, err)
	h, ctx := New(Options{Locks: m}), t.Context()
	job := Token{Name: "job", Role: Locks, Secret: "locks-0123456789abcdef"}
	require.NoError(t, h.guard.SetTokens([]Token{admin, viewer, job}))
	url := start(t, h.ServeHTTP).URL
	as := func(token Token) Client { return Client{URL: url, Token: token.Secret} }

	g, err := as(job).Acquire(ctx, request("a", "same", 0))
	require.NoError(t, err)
	assert.Equal(t, "token:job", g.Identity)
	assert.ErrorIs(t, as(admin).Release(ctx, g), lock.ErrNotHolder)
	_, err = as(admin).Acquire(ctx, request("a", "same", 0))
	var held *lock.HeldError
	require.ErrorAs(t, err, &held)
	assert.Equal(t, g.Claimant, held.Holder.Claimant)

	var allowed []string
	for _, route := range h.routes() {
		r := local(route.method, route.path, "")
		if r.Header.Set("Authorization", "Bearer "+job.Secret); serve(h, r).Code != http.StatusForbidden {
			allowed = append(allowed, route.path)
		}
	}
	assert.Equal(t, []string{"locks", "locks/{name}/acquire", "locks/{name}/renew", "locks/{name}/release"}, allowed)
	_, err = as(viewer).List(ctx, "")
	assert.NoError(t, err)

	_, err = as(admin).Revoke(ctx, "a")
	require.NoError(t, err)
	m.Close()
	require.Len(t, ends, 1)
	assert.Equal(t, "token:ops", ends[0].By)
}

func TestListHasEveryPage(t *testing.T) {
	f := newFixture(t)
	for i := range maxLimit + 1 {
		_, err := f.locks.Acquire(t.Context(), request(fmt.Sprintf("g/%04d", i), "a", 0))
		require.NoError(t, err)
	}
	f.take("other", "a")
	f.queue(t.Context(), "g/1000", "first")
	f.queue(t.Context(), "g/1000", "second")

	locks, err := f.client.List(t.Context(), "g/")
	require.NoError(t, err)
	require.Len(t, locks, maxLimit+1)
	line := locks[maxLimit].Waiters
	require.Len(t, line, 2)
	assert.Equal(t, []string{"first", "second"}, []string{line[0].Owner, line[1].Owner})
}

func TestWaitersLeaveAreBoundedAndAreTurnedAway(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.waiters = make(slots, 2)
	g := f.take("a", "holder")
	brief, leave := context.WithCancel(ctx)
	first, second := f.queue(brief, "a", "first"), f.queue(ctx, "a", "second")

	_, err := f.client.Acquire(ctx, request("a", "third", time.Minute))
	assert.ErrorIs(t, err, lock.ErrLimit)
	_, err = f.client.Acquire(ctx, request("free", "third", time.Minute))
	assert.NoError(t, err)

	leave()
	assert.ErrorIs(t, <-first, context.Canceled)
	f.waiting(1)
	require.NoError(t, f.client.Release(ctx, g))
	assert.NoError(t, <-second)

	f.waiting(0)
	last := f.queue(ctx, "a", "last")
	f.Close()
	assert.ErrorIs(t, <-last, lock.ErrUnavailable)
	f.waiting(0)
}

func TestWaiterOutlastsTheServersDeadlines(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		t.Run(fmt.Sprint("http2=", http2), func(t *testing.T) {
			t.Parallel()
			m := newManager(t)
			web := httptest.NewUnstartedServer(New(Options{Locks: m}))
			web.Config.ReadTimeout, web.Config.WriteTimeout, web.EnableHTTP2 = time.Second, time.Second, http2
			web.StartTLS()
			defer web.Close()
			_, err := m.Acquire(t.Context(), lock.Request{Name: "a", Claimant: lock.Claimant{Owner: "silent"}, TTL: 1500 * time.Millisecond})
			require.NoError(t, err)
			// Not through Client, whose repeats would hide a cut.
			resp, err := web.Client().Post(web.URL+Prefix+"locks/a/acquire", "", strings.NewReader(`{"owner":"b","ttl_ms":100,"wait_ms":60000}`))
			require.NoError(t, err)
			defer resp.Body.Close()
			assert.Equal(t, http.StatusOK, resp.StatusCode)
		})
	}
}

func TestAcquireIsRepeatedAfterABrokenConnection(t *testing.T) {
	f := newFixture(t)
	var cuts atomic.Int64
	client := start(t, func(w http.ResponseWriter, r *http.Request) {
		if cuts.Add(-1) >= 0 {
			serve(f, r)
			panic(http.ErrAbortHandler)
		}
		f.ServeHTTP(w, r)
	})
	cuts.Store(2)
	_, err := client.Acquire(t.Context(), request("a", "a", 0))
	require.NoError(t, err)
	assert.EqualValues(t, 1, f.locks.Stats().Granted)

	cuts.Store(100)
	_, err = client.Acquire(t.Context(), request("b", "a", time.Hour))
	assert.ErrorIs(t, err, lock.ErrUnavailable)
}

func TestHoldThroughTheClient(t *testing.T) {
	f, r := newFixture(t), request("a", "a", 0)
	r.TTL = time.Second
	err := lock.Hold(t.Context(), f.client, r, func(ctx context.Context, _ lock.Grant) error {
		_, err := f.client.Revoke(ctx, "a")
		require.NoError(t, err)
		<-ctx.Done()
		return nil
	})
	assert.ErrorIs(t, err, lock.ErrLost)
}

// BenchmarkLockAndUnlock times the HTTP path, both ends of it, without a disk.
func BenchmarkLockAndUnlock(b *testing.B) {
	for _, c := range []struct{ clients, names int }{{1, 1}, {64, 64}, {16, 1}} {
		b.Run(fmt.Sprintf("clients=%d/names=%d", c.clients, c.names), func(b *testing.B) {
			client := start(b, New(Options{Locks: newManager(b)}).ServeHTTP)
			var done atomic.Int64
			var clients sync.WaitGroup
			b.ReportAllocs()
			for i := range c.clients {
				clients.Go(func() {
					for r := request(fmt.Sprint(i%c.names), fmt.Sprint(i), time.Minute); done.Add(1) <= int64(b.N); {
						g, err := client.Acquire(b.Context(), r)
						if err == nil {
							err = client.Release(b.Context(), g)
						}
						if err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			clients.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "cycles/s")
		})
	}
}
