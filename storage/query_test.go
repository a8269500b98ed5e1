package storage_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/storage"
)

// Few values of each sort, so that filters often hit their boundaries. Times
// are unrelated to IDs, as if the wall clock stepped all the time.
var (
	anyTime = rapid.Map(rapid.IntRange(-15, 15), func(n int) time.Time {
		return epoch.Add(time.Duration(n) * 333 * time.Millisecond)
	})
	anyClient = rapid.SampledFrom([]string{"a", "A", "a%", "b"})
	anyReason = rapid.SampledFrom([]storage.EndReason{storage.EndTimeout, storage.EndKicked, storage.EndBrokerCrash})
	anyKind   = rapid.SampledFrom(storage.TimeoutKinds())
)

func optional[T any](t *rapid.T, g *rapid.Generator[T], label string) T {
	var zero T
	return rapid.OneOf(rapid.Just(zero), g).Draw(t, label)
}

// A history is what an audit should hold, oldest first.
type history struct {
	sessions []storage.Session
	timeouts []storage.Timeout
}

func recordHistory(run *storage.Run) (h history) {
	for seed := range 80 {
		s := newSession(run, anyTime.Example(seed))
		for range seed % 3 * 700 { // so that the sessions spread over several blocks
			s.ID = run.NextSessionID()
		}
		s.ClientID = anyClient.Example(seed + 100)
		run.Began(s)
		if seed%4 != 0 {
			s = ended(s, anyTime.Example(seed+200).Sub(s.ConnectedAt), anyReason.Example(seed+300))
			run.Ended(s)
		}
		timeout := timeoutOf(s)
		timeout.ID, timeout.Enforced = int64(seed+1), false
		timeout.Kind, timeout.TimedOutAt = anyKind.Example(seed+400), anyTime.Example(seed+500)
		run.TimedOut(timeout)
		h.sessions, h.timeouts = append(h.sessions, s), append(h.timeouts, timeout)
	}
	return h
}

func TestQueriesAgreeWithANaiveFilter(t *testing.T) {
	storage.SetFewRows(t, 6)
	a := newAudit(t)
	run := a.start(storage.RunOptions{})
	h := recordHistory(run)
	flush(t, run)
	t.Run("running", rapid.MakeCheck(func(t *rapid.T) { h.check(t, a) }))

	require.Error(t, run.Stop(cancelled()))
	a.exec(`UPDATE broker_runs SET alive_at = '2000-01-01 00:00:00.000'`)
	for i, s := range h.sessions {
		if s.EndReason == "" {
			h.sessions[i] = ended(s, max(epoch.Sub(s.ConnectedAt), 0), storage.EndBrokerCrash)
		}
	}
	t.Run("crashed", rapid.MakeCheck(func(t *rapid.T) { h.check(t, a) }))

	a.start(storage.RunOptions{})
	t.Run("restarted", rapid.MakeCheck(func(t *rapid.T) { h.check(t, a) }))
}

// IDs are counted in an audit that began as a file, and come from the clock after that.
func TestQueriesAgreeWhenIDsAreFarApart(t *testing.T) {
	storage.SetFewRows(t, 2)
	a := newAudit(t)
	run := a.start(storage.RunOptions{})
	var h history
	for i := range int64(24) {
		s := newSession(run, anyTime.Example(int(i)))
		s.ID = (i + 1) << 14 // every other one is the first of a block
		if i >= 12 {
			s.ID = i<<35 - 1 // or the last
		}
		run.Began(s)
		if i%5 != 0 {
			s = ended(s, time.Duration(i)*100*time.Millisecond, storage.EndKicked)
			run.Ended(s)
		}
		timeout := timeoutOf(s)
		timeout.ID, timeout.Enforced, timeout.TimedOutAt = s.ID, false, s.ConnectedAt
		run.TimedOut(timeout)
		h.sessions, h.timeouts = append(h.sessions, s), append(h.timeouts, timeout)
	}
	flush(t, run)
	a.exec(`UPDATE timeouts SET id = session_id`)
	rapid.Check(t, func(t *rapid.T) { h.check(t, a) })
}

func (h history) check(t *rapid.T, a *audit) {
	client, since, until := optional(t, anyClient, "client"), optional(t, anyTime, "since"), optional(t, anyTime, "until")
	reason, kind := optional(t, anyReason, "reason"), optional(t, anyKind, "kind")
	openOnly := rapid.IntRange(0, 3).Draw(t, "open only if 3") == 3
	limit := rapid.IntRange(0, 30).Draw(t, "limit")
	overlaps := func(from, to time.Time) bool {
		return (until.IsZero() || from.Before(until)) && (to.IsZero() || !to.Before(since))
	}

	checkPages(t, h.sessions, limit, func(s storage.Session) (int64, bool) {
		return s.ID, (client == "" || s.ClientID == client) && (reason == "" || s.EndReason == reason) &&
			(!openOnly || s.EndReason == "") && overlaps(s.ConnectedAt, s.EndedAt)
	}, func(p storage.Page) []storage.Session {
		return collect(t, a.Sessions(t.Context(), storage.SessionQuery{
			ClientID: client, Since: since, Until: until, Reason: reason, OpenOnly: openOnly, Page: p,
		}))
	})
	checkPages(t, h.timeouts, limit, func(x storage.Timeout) (int64, bool) {
		return x.ID, (client == "" || x.ClientID == client) && (kind == "" || x.Kind == kind) &&
			overlaps(x.TimedOutAt, x.TimedOutAt)
	}, func(p storage.Page) []storage.Timeout {
		return collect(t, a.Timeouts(t.Context(), storage.TimeoutQuery{
			ClientID: client, Since: since, Until: until, Kind: kind, Page: p,
		}))
	})
}

// checkPages requires that fetch returns the records that match, newest first,
// in full pages.
func checkPages[T any](t *rapid.T, all []T, limit int, match func(T) (id int64, ok bool), fetch func(storage.Page) []T) {
	page := storage.Page{Limit: limit}
	var want []T
	for _, record := range slices.Backward(all) {
		id, ok := match(record)
		if !ok {
			continue
		}
		want = append(want, record)
		if len(want) == limit {
			require.Equal(t, want, fetch(page))
			page.Before, want = id, nil
		}
	}
	require.Equal(t, want, fetch(page))
}

func TestLeavingALoopReleasesItsConnection(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		recordHistory(a.start(storage.RunOptions{}))
		pass(promised)
		for _, err := range a.Timeouts(t.Context(), storage.TimeoutQuery{}) {
			require.NoError(t, err)
			assert.Equal(t, 1, a.Database().Reader().Stats().InUse)
			break
		}
		assert.Zero(t, a.Database().Reader().Stats().InUse)
	})
}

func TestQueryErrorEndsTheSequence(t *testing.T) {
	a := newAudit(t)
	var errs []error
	for _, err := range a.Timeouts(cancelled(), storage.TimeoutQuery{Since: epoch}) {
		errs = append(errs, err)
	}
	require.Len(t, errs, 1)
	assert.ErrorIs(t, errs[0], context.Canceled)
	assert.ErrorContains(t, errs[0], a.Name())
}
