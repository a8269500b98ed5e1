package api

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

type record struct {
	ClientID      string    `json:"client_id"`
	LastSeenAt    time.Time `json:"last_seen_at"`
	State, Reason string
}

// walk follows a list to its end.
func walk(f *fixture, route string) (ids []string, pages int) {
	for cursor := new(string); cursor != nil; pages++ {
		p := get[struct {
			Items []record
			Next  *string
		}](f, route+"&cursor="+*cursor)
		for _, item := range p.Items {
			ids = append(ids, item.ClientID)
		}
		cursor = p.Next
	}
	return ids, pages
}

func TestAnyClientID(t *testing.T) { onBothEngines(t, testAnyClientID) }

func testAnyClientID(t *testing.T, f *fixture) {
	for _, id := range []string{"/", "..", "a/../b//", "100%2F%", "a b+c&d=#?;", "<b>\"'\\\r\n", "温度"} {
		f.connect(id)
		assert.ErrorIs(t, f.client.Forget(t.Context(), id), plugin.ErrConnected)
		require.NoError(t, f.client.Kick(t.Context(), id))
		f.settle(0)
		assert.ErrorIs(t, f.client.Kick(t.Context(), id), plugin.ErrNotConnected)

		query := "?client_id=" + url.QueryEscape(id)
		d := get[record](f, "device"+query)
		assert.Equal(t, []string{id, "offline", "kicked"}, []string{d.ClientID, d.State, d.Reason})
		ids, _ := walk(f, "sessions"+query)
		assert.Equal(t, []string{id}, ids)

		require.NoError(t, f.client.Forget(t.Context(), id))
		assert.ErrorIs(t, f.client.Forget(t.Context(), id), plugin.ErrUnknownDevice)
	}
}

func TestLastHeardIsLive(t *testing.T) {
	f := newFixture(t)
	c := f.connect("gw-07")
	f.settle(1)
	stored, err := f.store.Device(t.Context(), "gw-07")
	require.NoError(t, err)
	require.NoError(t, c.Ping())
	assert.True(t, get[record](f, "device?client_id=gw-07").LastSeenAt.After(stored.LastSeenAt))
	assert.True(t, get[struct{ Device record }](f, "why?client_id=gw-07").Device.LastSeenAt.After(stored.LastSeenAt))
}

func TestPagesCoverEachListOnce(t *testing.T) {
	for name, c := range map[string]struct{ devices, idSize, limit, pages int }{
		"by count": {6, 1, 2, 3},
		"by size":  {20, 60_000, 1000, 2},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			var want []string
			for i := range c.devices {
				want = append(want, fmt.Sprint(i, strings.Repeat("x", c.idSize)))
				f.timeOut(want[i])
			}
			f.settle(0)
			for _, route := range []string{"devices", "sessions", "timeouts", "fleet-uptime"} {
				ids, pages := walk(f, fmt.Sprintf("%s?limit=%d", route, c.limit))
				assert.True(t, slices.Equal(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(ids))), route)
				assert.Equal(t, c.pages, pages, route)
			}
			assert.Less(t, len(get[json.RawMessage](f, "incidents")), maxPageBytes)
		})
	}
}

func TestRefusals(t *testing.T) { onBothEngines(t, testRefusals) }

func testRefusals(t *testing.T, f *fixture) {
	f.connect("gw-07")
	f.settle(1)
	for _, c := range []struct {
		request, body string
		status        int
		message       string
	}{
		{"GET nothing", "", 404, "no route"},
		{"GET devices/", "", 404, "no route"},
		{"GET kick", "", 405, "takes POST"},
		{"DELETE devices", "", 405, "takes GET"},
		{"GET why?client_id=gw-7", "", 404, "did you mean gw-07"},
		{"GET devices?stat=online", "", 400, `unknown parameter "stat"`},
		{"GET devices?state=up", "", 400, "want one of online"},
		{"GET devices?state=online&state=stale", "", 400, "more than once"},
		{"GET devices?limit=1001", "", 400, "from 1 to 1000"},
		{"GET devices?cursor=!", "", 400, "cursor"},
		{"GET devices?search=%zz", "", 400, "malformed"},
		{"GET incidents?cursor=-1", "", 400, "earlier page"},
		{"GET timeouts?since=yesterday", "", 400, "want a time ago"},
		{"GET timeouts?since=1h&until=2h", "", 400, "before until"},
		{"GET timeout-counts?step=1s", "", 400, "at most 2000"},
		{"GET timeout-counts?step=0s", "", 400, "at least 1s"},
		{"GET timelines?" + strings.Repeat("client_id=a&", 51), "", 400, "want 1 to 50"},
		{"GET events?types=died", "", 400, "want some of"},
		{"POST kick", ``, 400, "not the JSON object"},
		{"POST kick", `{}`, 400, "client_id is required"},
		{"POST kick", `{"id":"gw-07"}`, 400, "unknown field"},
		{"POST kick", `{"client_id":"gw-07"} {}`, 400, "goes on"},
		{"POST kick", strings.Repeat(" ", maxBodyBytes+1), 413, "is over"},
		{"POST kick", "\ufeff{\"client_id\":\"other\"}\r\n", 409, "not connected"},
		{"POST set-timeout", `{"client_id":"gw-07"}`, 400, "timeout_ms must"},
		{"POST set-timeout", `{"client_id":"gw-07","timeout_ms":9223372036854775807}`, 400, "timeout_ms must"},
	} {
		method, route, _ := strings.Cut(c.request, " ")
		e := refusal(t, serve(f, local(method, route, c.body)))
		assert.Equal(t, c.status, e.Status, c.request)
		assert.Contains(t, e.Message, c.message, c.request)
	}
	assert.Equal(t, 1, f.hook.Stats().Sessions)
	assert.Equal(t, "no_audit", refusal(t, serve(New(Options{Hook: f.hook}), local(http.MethodGet, "devices", ""))).Code)
}

func TestClientAtTheWrongServer(t *testing.T) {
	other := httptest.NewServer(whoami)
	defer other.Close()
	assert.ErrorContains(t, Client{URL: other.URL, HTTP: other.Client()}.Kick(t.Context(), "a"), "not as keepwatch does")
}

// stuckWriter is a client that takes nothing until its write deadline.
type stuckWriter struct {
	*httptest.ResponseRecorder
	deadline time.Time
}

func (w *stuckWriter) SetWriteDeadline(t time.Time) error { w.deadline = t; return nil }

func (w *stuckWriter) Write([]byte) (int, error) {
	time.Sleep(time.Until(w.deadline))
	return 0, context.DeadlineExceeded
}

func TestSlowClientsHoldNoReader(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		h := New(Options{Store: new(storage.Store)})
		quick := h.query(func(*params) answer { return func(context.Context) (any, error) { return 1, nil } })
		var clients sync.WaitGroup
		for range maxAnswers {
			clients.Go(func() {
				quick.ServeHTTP(&stuckWriter{ResponseRecorder: httptest.NewRecorder()}, local(http.MethodGet, "", ""))
			})
		}
		synctest.Wait()
		assert.Empty(t, h.queries)
		assert.Equal(t, "busy", refusal(t, serve(quick, local(http.MethodGet, "", ""))).Code)
		clients.Wait()
		assert.Equal(t, http.StatusOK, serve(quick, local(http.MethodGet, "", "")).Code)
	})
}

func TestSlowQueriesTakeTurnsAndEnd(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		h, working := New(Options{Store: new(storage.Store)}), make(chan struct{}, maxAnswers)
		endless := h.query(func(*params) answer {
			return func(ctx context.Context) (any, error) { working <- struct{}{}; <-ctx.Done(); return nil, ctx.Err() }
		})
		var clients sync.WaitGroup
		for range 2 * maxQueries {
			clients.Go(func() {
				assert.Equal(t, http.StatusServiceUnavailable, serve(endless, local(http.MethodGet, "", "")).Code)
			})
		}
		synctest.Wait()
		assert.Len(t, working, maxQueries)
		clients.Wait()
	})
}

func TestCoarsenKeepsEveryOutage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var spans []analysis.Span
		at := time.Unix(0, 0)
		for _, ms := range rapid.SliceOfN(rapid.IntRange(1, 1e6), 1, 200).Draw(t, "lengths") {
			end := at.Add(time.Duration(ms) * time.Millisecond)
			spans, at = append(spans, analysis.Span{Phase: rapid.SampledFrom(bySeverity).Draw(t, "phase"), From: at, To: end}), end
		}
		n := rapid.IntRange(3, 40).Draw(t, "n")
		out := coarsen(spans, n)
		require.LessOrEqual(t, len(out), n)
		for _, s := range spans {
			i := slices.IndexFunc(out, func(o analysis.Span) bool { return !o.From.After(s.From) && !o.To.Before(s.To) })
			require.NotEqual(t, -1, i)
			require.GreaterOrEqual(t, slices.Index(bySeverity, out[i].Phase), slices.Index(bySeverity, s.Phase))
		}
	})
}
