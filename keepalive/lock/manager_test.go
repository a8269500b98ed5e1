package lock

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	goleak.VerifyTestMain(m)
}

const ttl = 10 * time.Second

// A bench is a manager on a fake clock, with a journal that can be made to fail.
type bench struct {
	*Manager
	t *testing.T

	mu    sync.Mutex
	down  bool
	delay time.Duration
	ends  []string
}

func onBench(t *testing.T, test func(t *testing.T, b *bench), held ...Grant) {
	fakeclock.Test(t, func(t *testing.T) {
		b := &bench{t: t}
		var err error
		b.Manager, err = NewManager(t.Context(), NewMemory(b.journal, held, int64(len(held))))
		require.NoError(t, err)
		defer b.Close()
		test(t, b)
	})
}

func (b *bench) journal(_ context.Context, tx *Tx) error {
	if len(tx.Granted)+len(tx.Ended) == 0 {
		return nil
	}
	b.mu.Lock()
	delay, down := b.delay, b.down
	b.mu.Unlock()
	if time.Sleep(delay); down {
		return errors.New("disk full")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, end := range tx.Ended {
		b.ends = append(b.ends, strings.TrimSpace(fmt.Sprint(end.Owner, " ", end.Reason, " at ", end.At.Second(), " ", end.By)))
	}
	return nil
}

func (b *bench) setDisk(down bool, delay time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.down, b.delay = down, delay
}

func (b *bench) requireEnds(want ...string) {
	b.t.Helper()
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	require.Equal(b.t, want, b.ends)
}

func request(owner string, wait time.Duration) Request {
	return Request{Name: "door", Claimant: Claimant{Owner: owner}, TTL: ttl, Wait: wait}
}

func (b *bench) take(owner string) Grant {
	b.t.Helper()
	g, err := b.Acquire(b.t.Context(), request(owner, 0))
	require.NoError(b.t, err)
	return g
}

type outcome struct {
	Grant
	err error
}

// wait puts a request in line, and returns how to learn what became of it.
func (b *bench) wait(ctx context.Context, r Request) <-chan outcome {
	result := make(chan outcome, 1)
	go func() {
		g, err := b.Acquire(ctx, r)
		result <- outcome{g, err}
	}()
	synctest.Wait()
	return result
}

func TestOnlyTheHolderRenewsAndReleases(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		g := b.take("ann")
		_, err := b.Acquire(t.Context(), request("ann", 0))
		require.Equal(t, &HeldError{g}, err)

		otherOwner, otherIdentity, otherToken := g, g, g
		otherOwner.Owner, otherIdentity.Identity, otherToken.Token = "bob", "user:bob", g.Token+1
		for _, tc := range []outcome{{otherOwner, ErrNotHolder}, {otherIdentity, ErrNotHolder}, {otherToken, ErrLost}} {
			_, err = b.Renew(t.Context(), tc.Grant)
			assert.ErrorIs(t, err, tc.err)
			assert.ErrorIs(t, b.Release(t.Context(), tc.Grant), tc.err)
		}
		require.NoError(t, b.Release(t.Context(), g))
		require.ErrorIs(t, b.Release(t.Context(), g), ErrLost)
		g.Token = 0
		require.ErrorIs(t, b.Release(t.Context(), g), ErrInvalid, "a free lock has no holder with token 0")

		_, err = b.Revoke(t.Context(), "door", "token:admin")
		require.ErrorIs(t, err, ErrNotHeld)
		b.take("bob")
		_, err = b.Revoke(t.Context(), "door", "token:admin")
		require.NoError(t, err)
		b.requireEnds("ann released at 0", "bob revoked at 0 token:admin")
		assert.Equal(t, Stats{Granted: 2, Ended: map[EndReason]int64{Released: 1, Revoked: 1}}, b.Stats())
	})
}

func TestExpiryIsOnTimeAndFinal(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.setDisk(false, time.Second)
		g := b.take("ann")
		b.setDisk(false, 0)
		time.Sleep(ttl - time.Millisecond) // counted from the answer, not from the request
		_, err := b.Renew(t.Context(), g)
		require.NoError(t, err)

		renewed := time.Now()
		next := <-b.wait(t.Context(), request("bob", time.Minute))
		assert.Equal(t, ttl, time.Since(renewed))
		assert.Greater(t, next.Token, g.Token)
		_, err = b.Renew(t.Context(), g)
		assert.ErrorIs(t, err, ErrLost)
	})
}

func TestWaitersAreServedInOrderUnlessTheyHaveLeft(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.take("holder")
		leaving, leave := context.WithCancel(t.Context())
		impatient := b.wait(t.Context(), request("impatient", time.Second))
		left := b.wait(leaving, request("left", time.Minute))
		first := b.wait(t.Context(), request("first", time.Minute))
		second := b.wait(t.Context(), request("second", time.Minute))

		leave()
		assert.ErrorIs(t, (<-left).err, context.Canceled)
		assert.ErrorContains(t, (<-impatient).err, `lock "door" is held by "holder" until at least 2000-01-01T00:00:10Z`)
		locks, err := b.List(t.Context(), Query{})
		require.NoError(t, err)
		assert.Len(t, locks[0].Waiters, 2)

		require.NoError(t, b.Release(t.Context(), (<-first).Grant))
		require.NoError(t, (<-second).err)
		b.requireEnds("holder expired at 10", "first released at 10")

		turnedAway := b.wait(t.Context(), request("late", time.Minute))
		b.Close()
		assert.ErrorIs(t, (<-turnedAway).err, ErrUnavailable)
	})
}

func TestWaiterLearnsOfAGrantThatEndedInTheSameStep(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		held := b.take("holder")
		waiter := b.wait(t.Context(), request("waiter", time.Minute))
		b.setDisk(false, time.Second) // so that the next two share a step
		b.wait(t.Context(), Request{Name: "other", Claimant: held.Claimant, TTL: ttl})
		go func() { _ = b.Release(t.Context(), held) }()
		synctest.Wait()
		_, err := b.Revoke(t.Context(), "door", "admin")
		require.NoError(t, err)

		revoked := time.Now()
		_, err = b.Renew(t.Context(), (<-waiter).Grant)
		assert.ErrorIs(t, err, ErrLost)
		assert.Zero(t, time.Since(revoked))
	})
}

func TestGrantForACallerThatLeftIsGivenBack(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.setDisk(false, time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := b.Acquire(ctx, request("ann", 0))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		b.requireEnds("ann released at 1")
	})
}

func TestRepeatGetsTheSamePlaceAndGrant(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.take("holder")
		r := request("ann", 5*time.Second)
		r.ID = "r1"
		original := b.wait(t.Context(), r)
		b.wait(t.Context(), request("bob", time.Minute))
		r.Wait = time.Minute
		repeat, again := b.wait(t.Context(), r), b.wait(t.Context(), r)

		require.ErrorContains(t, (<-original).err, "is held")
		g := <-repeat
		require.NoError(t, g.err)
		assert.Equal(t, g, <-again)
		time.Sleep(ttl / 2)
		later, err := b.Acquire(t.Context(), r)
		require.NoError(t, err)
		assert.Equal(t, g.Token, later.Token)
		assert.Equal(t, time.Now().Add(ttl), later.ExpiresAt)
		b.requireEnds("holder expired at 10")
	})
}

func TestStoreThatIsDownRefusesButCostsNoHolder(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		beating := b.take("ann")
		other := request("dead", 0)
		other.Name = "gate"
		_, err := b.Acquire(t.Context(), other)
		require.NoError(t, err)
		other.Owner, other.Wait = "next", time.Minute
		next := b.wait(t.Context(), other)

		b.setDisk(true, time.Second)
		require.ErrorIs(t, b.Release(t.Context(), beating), ErrUnavailable)
		for range 5 {
			time.Sleep(3 * time.Second)
			_, err := b.Renew(t.Context(), beating)
			require.NoError(t, err)
		}
		assert.Empty(t, next)
		b.setDisk(false, 0)
		assert.NoError(t, (<-next).err)
		assert.NoError(t, b.Release(t.Context(), beating))
		assert.Positive(t, b.Stats().Failures)
	})
}

func TestHeartbeatCountsThoughItsSenderGaveUp(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		g := b.take("ann")
		b.setDisk(false, ttl+time.Second)
		b.wait(t.Context(), Request{Name: "other", Claimant: g.Claimant, TTL: ttl})
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, _ = b.Renew(impatient, g)
		_, err := b.Renew(t.Context(), g)
		assert.NoError(t, err)
	})
}

func TestRestoredLockHasItsWholeTimeToLive(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		assert.EqualValues(t, 2, (<-b.wait(t.Context(), request("bob", time.Minute))).Token)
		b.requireEnds("ann expired at 10")
	}, Grant{Name: "door", Claimant: Claimant{Owner: "ann"}, Token: 1, TTL: ttl})
}

func TestLimits(t *testing.T) {
	for want, change := range map[string]func(*Request){
		"time to live is 0s":   func(r *Request) { r.TTL = 0 },
		"time to live is 25h":  func(r *Request) { r.TTL = 25 * time.Hour },
		"wait is -1ns":         func(r *Request) { r.Wait = -1 },
		"the name must be":     func(r *Request) { r.Name = strings.Repeat("x", MaxText+1) },
		"fit in a topic":       func(r *Request) { r.Name = "a/#" },
		"the owner must be":    func(r *Request) { r.Owner = "" },
		"request id must be 1": func(r *Request) { r.ID = "\x1b" },
	} {
		r := request("ann", 0)
		change(&r)
		assert.ErrorIs(t, r.Validate(), ErrInvalid)
		assert.ErrorContains(t, r.Validate(), want)
	}
	onBench(t, func(t *testing.T, b *bench) {
		b.take("holder")
		for range maxWaiters {
			b.wait(t.Context(), request("many", time.Second))
		}
		assert.ErrorIs(t, (<-b.wait(t.Context(), request("one more", time.Second))).err, ErrLimit)
	})
}

func TestListPagesByPrefix(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		for _, name := range []string{"b/3", "a", "b/1", "b/2", "c"} {
			_, err := b.Acquire(t.Context(), Request{Name: name, Claimant: Claimant{Owner: "ann"}, TTL: ttl})
			require.NoError(t, err)
		}
		locks, err := b.List(t.Context(), Query{Prefix: "b/", After: "b/1", Limit: 1})
		require.NoError(t, err)
		require.Len(t, locks, 1)
		assert.Equal(t, "b/2", locks[0].Name)
	})
}

// Whatever is asked of the rules, grants and ends alternate, tokens rise, nothing
// expires early, and a step leaves the state it was given untouched.
func TestRulesKeepTheirInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			state   Lock
			token   int64
			now     = time.Unix(0, 0)
			arrival = map[string]int{}
			last    = -1
		)
		for n := range 200 {
			now = now.Add(time.Duration(rapid.IntRange(0, 4).Draw(t, "seconds")) * time.Second)
			before := fmt.Sprint(state)
			tx := &Tx{Now: now, NextToken: func() int64 { token++; return token }, Locks: map[string]*Lock{"door": new(state)}}
			r := request("ann", time.Duration(rapid.IntRange(0, 30).Draw(t, "wait"))*time.Second)
			r.ID = fmt.Sprint(n)
			switch rapid.IntRange(0, 5).Draw(t, "op") {
			case 0, 1:
				arrival[r.ID] = n
				_, _ = tx.acquire(r)
			case 2:
				r.ID = fmt.Sprint(rapid.IntRange(0, n).Draw(t, "leaver"))
				tx.leave(r)
				delete(arrival, r.ID)
			case 3:
				if state.Token != 0 {
					require.NoError(t, tx.release(state.Grant, Released))
				}
			default:
				tx.expire("door", state.ExpiresAt)
			}
			require.Equal(t, before, fmt.Sprint(state))

			holder := state.Token
			for _, end := range tx.Ended {
				require.Equal(t, holder, end.Token)
				require.False(t, end.Reason == Expired && now.Before(end.ExpiresAt))
				holder = 0
			}
			for _, g := range tx.Granted {
				require.Zero(t, holder)
				require.Greater(t, g.Token, state.Token)
				came, stillThere := arrival[g.RequestID]
				require.True(t, stillThere)
				require.Greater(t, came, last, "first come, first served")
				holder, last = g.Token, came
			}
			state = *tx.Locks["door"]
			require.Equal(t, holder, state.Token)
			require.True(t, holder != 0 || len(state.Waiters) == 0)
		}
	})
}
