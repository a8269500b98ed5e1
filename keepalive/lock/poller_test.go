package lock

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
)

// A commons is a store in memory that managers share, each through a door.
type commons struct {
	mu sync.Mutex
	Store
	doors int64
}

type door struct {
	*commons
	*Manager
	via   int64
	shut  atomic.Bool
	delay atomic.Int64 // of a poll
}

var errShut = errors.New("no route to the store")

func (c *commons) open(t *testing.T) *door {
	c.doors++
	d := &door{commons: c, via: c.doors}
	var err error
	d.Manager, err = NewManager(t.Context(), doorStore{d})
	require.NoError(t, err)
	t.Cleanup(d.Close)
	return d
}

type doorStore struct{ d *door }

func (s doorStore) Update(ctx context.Context, names []string, step func(*Tx)) error {
	if s.d.shut.Load() {
		return errShut
	}
	s.d.commons.mu.Lock()
	defer s.d.commons.mu.Unlock()
	return s.d.Update(ctx, names, func(tx *Tx) { tx.Via = s.d.via; step(tx) })
}

func (s doorStore) List(ctx context.Context, q Query) ([]Lock, error) { return s.d.Store.List(ctx, q) }

func (s doorStore) Poll(ctx context.Context, names []string, maxTTL time.Duration) (result PollResult, _ error) {
	if s.d.shut.Load() {
		return result, errShut
	}
	time.Sleep(time.Duration(s.d.delay.Load()))
	all, err := s.List(ctx, Query{})
	for _, l := range all {
		if slices.Contains(names, l.Name) {
			result.Held = append(result.Held, l)
		}
		if l.ExpiresAt.Before(time.Now()) && l.TTL <= maxTTL {
			result.Overdue = append(result.Overdue, l.Grant)
		}
	}
	return result, err
}

func onCommons(t *testing.T, test func(t *testing.T, a, b *door, held Grant)) {
	fakeclock.Test(t, func(t *testing.T) {
		c := &commons{Store: NewMemory(nil, nil, 0)}
		a, b := c.open(t), c.open(t)
		time.Sleep(time.Minute)
		held, err := a.Acquire(t.Context(), request("holder", 0))
		require.NoError(t, err)
		test(t, a, b, held)
	})
}

// waits returns a channel that gives how long r waited for its grant, or is closed.
func (d *door) waits(ctx context.Context, r Request) <-chan time.Duration {
	waited, since := make(chan time.Duration, 1), time.Now()
	go func() {
		defer close(waited)
		if _, err := d.Acquire(ctx, r); err == nil {
			waited <- time.Since(since)
		}
	}()
	synctest.Wait()
	return waited
}

func assertSoonAfter(t *testing.T, want, got time.Duration) {
	t.Helper()
	assert.GreaterOrEqual(t, got, want)
	assert.LessOrEqual(t, got, want+2*pollEveryWaiting)
}

func TestAHeartbeatThroughAnyManagerCounts(t *testing.T) {
	onCommons(t, func(t *testing.T, a, b *door, held Grant) {
		waited := a.waits(t.Context(), request("next", time.Hour))
		time.Sleep(ttl / 2)
		_, err := b.Renew(t.Context(), held)
		require.NoError(t, err)
		assertSoonAfter(t, ttl*3/2, <-waited)
	})
}

func TestAnOutageOfTheStoreIsNotHeldAgainstAHolder(t *testing.T) {
	onCommons(t, func(t *testing.T, a, b *door, held Grant) {
		waited := b.waits(t.Context(), request("next", time.Hour))
		a.shut.Store(true)
		b.shut.Store(true)
		time.Sleep(3 * ttl)
		_, err := a.Renew(t.Context(), held)
		require.ErrorIs(t, err, ErrUnavailable)
		a.shut.Store(false)
		b.shut.Store(false)
		assertSoonAfter(t, 4*ttl, <-waited)
	})
}

func TestANewManagerGivesAHolderItsWholeTimeToLive(t *testing.T) {
	onCommons(t, func(t *testing.T, a, b *door, _ Grant) {
		a.Close()
		b.Close()
		time.Sleep(time.Hour)
		assertSoonAfter(t, ttl, <-a.open(t).waits(t.Context(), request("next", time.Hour)))
	})
}

func TestAWaiterThatLeftDuringAnOutageGetsNoGrant(t *testing.T) {
	onCommons(t, func(t *testing.T, a, b *door, held Grant) {
		ctx, leave := context.WithCancel(t.Context())
		waited := b.waits(ctx, request("leaver", time.Hour))
		b.shut.Store(true)
		leave()
		assert.Zero(t, <-waited)
		time.Sleep(time.Second)
		b.shut.Store(false)
		time.Sleep(time.Second)

		require.NoError(t, a.Release(t.Context(), held))
		all, err := a.List(t.Context(), Query{})
		require.NoError(t, err)
		assert.Empty(t, all)
	})
}

func TestARepeatAtAnotherManagerKeepsItsPlace(t *testing.T) {
	onCommons(t, func(t *testing.T, a, b *door, held Grant) {
		r := request("mover", time.Hour)
		r.ID = "r"
		ctx, leave := context.WithCancel(t.Context())
		first := a.waits(ctx, r)
		a.waits(t.Context(), request("behind", time.Hour))
		repeat := b.waits(t.Context(), r)
		leave()
		<-first
		time.Sleep(time.Second)
		require.NoError(t, a.Release(t.Context(), held))
		assertSoonAfter(t, time.Second, <-repeat)
	})
}

func TestASlowStoreIsNotOneLongOutage(t *testing.T) {
	onCommons(t, func(t *testing.T, a, b *door, _ Grant) {
		a.Close()
		b.delay.Store(int64(2 * time.Second))
		assert.InDelta(t, 2*ttl, <-b.waits(t.Context(), request("next", time.Hour)), float64(ttl))
	})
}

func TestAGrantThatHasFollowedItsDeviceOutlivesTheOldSession(t *testing.T) {
	onCommons(t, func(t *testing.T, a, b *door, held Grant) {
		r := request("holder", 0)
		r.ID = held.RequestID
		_, err := b.Acquire(t.Context(), r)
		require.NoError(t, err)
		require.NoError(t, a.ReleaseFor(t.Context(), held, SessionEnded))
		_, err = b.Renew(t.Context(), held)
		require.NoError(t, err)

		require.NoError(t, b.ReleaseFor(t.Context(), held, SessionEnded))
		_, err = b.Renew(t.Context(), held)
		assert.ErrorIs(t, err, ErrLost)
	})
}
