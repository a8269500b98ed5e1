package api

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/locktest"
	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/keepalive/lock"
)

// contend has eight workers fight over two names until there is enough to check.
func contend(t *testing.T, h *locktest.History, enough func() bool, brokers ...Client) {
	ctx, stop := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	for i := range 8 {
		workers.Go(func() { h.Work(ctx, brokers[i%len(brokers)], uint64(i), "a", "site/b") })
	}
	require.Eventually(t, enough, 3*mqtttest.Patience, 20*time.Millisecond)
}

func TestHistoriesAreLinearizable(t *testing.T) {
	m := newManager(t)
	api := New(Options{Locks: m, Log: slog.New(slog.DiscardHandler)})
	var requests atomic.Int64
	client := start(t, func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1)%23 == 0 { // it takes effect, and the answer is lost
			api.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		api.ServeHTTP(w, r)
	})
	var h locktest.History
	contend(t, &h, func() bool {
		ended := m.Stats().Ended
		return ended[lock.Released] >= 150 && min(int(ended[lock.Expired]), int(ended[lock.Revoked]),
			h.Count(locktest.Acquire, locktest.Held), h.Count(locktest.Renew, locktest.Lost),
			h.Count(locktest.Release, locktest.NotHolder), h.Count(locktest.Release, locktest.Unknown)) >= 3
	}, client)
	assert.NoError(t, h.Check())
}

func TestHistoryOfBrokersThatShareNothingIsNot(t *testing.T) {
	var h locktest.History
	contend(t, &h, func() bool { return h.Count(locktest.Acquire, locktest.OK) >= 40 }, newFixture(t).client, newFixture(t).client)
	assert.ErrorContains(t, h.Check(), "no correct lock")
}
