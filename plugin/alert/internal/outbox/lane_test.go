package outbox

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/storage"
)

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestReceiverThatIsAwayForHoursGetsAllInOrder(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		r, start := away(), time.Now()
		o, _ := leading(t, nil, r)
		a := o.Fire(about("a"))
		o.Resolve(a)
		o.Fire(about("b"))
		pass(6 * time.Hour)

		h := o.Health().Receivers[0]
		assert.Equal(t, 3, h.Pending)
		assert.Equal(t, "away", h.Error)
		assert.Equal(t, start, h.FailingSince)
		tries := r.attempts()
		assert.Less(t, len(tries), 1500)
		for i, at := range tries[1:] {
			most := time.Minute
			if at.Sub(start) < youngFor {
				most = 10 * time.Second
			}
			require.LessOrEqual(t, at.Sub(tries[i]), most)
		}

		r.comeBack()
		pass(time.Minute)
		assert.Equal(t, []string{"a firing", "a resolved", "b firing"}, r.got())
		assert.Equal(t, a.ID, r.taken[1].ID)
		assert.False(t, o.Health().Failing())
		assert.Len(t, o.alerts, 1, "a is forgotten")
	})
}

func TestEveryMessageArrivesOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		failures := rapid.SliceOfN(rapid.Bool(), 0, 40).Draw(rt, "failures")
		steps := rapid.SliceOfN(rapid.IntRange(0, 5), 0, 20).Draw(rt, "steps")
		var got, want []string
		fakeclock.Test(t, func(t *testing.T) {
			r := working()
			r.answer = func(context.Context, storage.Alert) (err error) {
				if len(failures) > 0 {
					if failures[0] {
						err = errAway
					}
					failures = failures[1:]
				}
				return err
			}
			o, _ := leading(t, nil, r)
			open := map[int]storage.Alert{}
			for i, device := range steps {
				if a, ok := open[device]; ok {
					o.Resolve(a)
					o.Resolve(a)
					delete(open, device)
					want = append(want, a.ClientID+" resolved")
				} else {
					open[device] = o.Fire(about(fmt.Sprint(i)))
					want = append(want, fmt.Sprint(i, " firing"))
				}
				pass(time.Duration(device) * time.Second)
			}
			pass(time.Hour)
			got = r.got()
		})
		require.ElementsMatch(rt, want, got)
		for i := range steps {
			if resolved := slices.Index(got, fmt.Sprint(i, " resolved")); resolved >= 0 {
				require.Less(rt, slices.Index(got, fmt.Sprint(i, " firing")), resolved)
			}
		}
	})
}

func TestHungReceiverDelaysNoOther(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		hung := &fake{name: "hung", answer: func(ctx context.Context, _ storage.Alert) error { <-ctx.Done(); return ctx.Err() }}
		r := working()
		o, _ := leading(t, nil, hung, r)
		o.Resolve(o.Fire(about("a")))
		pass(0)
		assert.Equal(t, []string{"a firing", "a resolved"}, r.got())

		pass(SendTimeout)
		assert.Equal(t, "no answer within 10s", o.Health().Receivers[0].Error)
		began := time.Now()
		o.Close()
		assert.LessOrEqual(t, time.Since(began), closeTimeout)
	})
}

func TestRefusedMessagesHoldUpNoOtherAlert(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		r := working()
		r.answer = func(_ context.Context, a storage.Alert) error {
			if a.ClientID == "bad" {
				return errAway
			}
			return nil
		}
		o, _ := leading(t, nil, r)
		for range 3 {
			o.Fire(about("bad"))
		}
		pass(time.Hour)
		o.Resolve(o.Fire(about("a")))
		pass(time.Second)
		assert.Equal(t, []string{"a firing", "a resolved"}, r.got())
		assert.True(t, o.Health().Failing())

		pass(maxAge)
		h := o.Health()
		assert.EqualValues(t, 3, h.Receivers[0].Dropped)
		assert.False(t, h.Failing())
	})
}

func TestRetryAfterIsObeyedWithinBounds(t *testing.T) {
	for asked, want := range map[time.Duration]time.Duration{30 * time.Second: 30 * time.Second, 24 * time.Hour: maxRetryAfter} {
		fakeclock.Test(t, func(t *testing.T) {
			r := working()
			r.answer = func(context.Context, storage.Alert) error { return &BusyError{errAway, asked} }
			o, _ := leading(t, nil, r)
			o.Fire(about("a"))
			pass(time.Second)
			r.comeBack()
			o.Fire(about("b"))
			pass(time.Hour)
			tries := r.attempts()
			assert.Equal(t, want, tries[1].Sub(tries[0]))
			assert.Equal(t, []string{"a firing", "b firing"}, r.got())
		})
	}
}

func TestReloadChangesAddsAndRemovesReceivers(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		removed := away()
		removed.name = "removed"
		o, _ := leading(t, nil, away(), removed)
		o.Resolve(o.Fire(about("over")))
		o.Fire(about("open"))
		pass(time.Hour)

		changed, added, tries := working(), &fake{name: "added"}, len(removed.attempts())
		o.SetReceivers(onCall(changed, added))
		pass(0)
		assert.Equal(t, []string{"over firing", "over resolved", "open firing"}, changed.got())
		assert.Equal(t, []string{"open firing"}, added.got())

		o.SetReceivers(onCall(changed, added))
		pass(time.Hour)
		assert.Len(t, changed.got(), 3, "a reload repeats nothing")
		assert.Len(t, removed.attempts(), tries)
		assert.Len(t, o.alerts, 1)
		assert.False(t, o.Health().Failing())
	})
}

func TestReceiverOfARemovedEntryGetsOnlyTheResolutionsThatItIsOwed(t *testing.T) {
	for _, restored := range []bool{false, true} {
		fakeclock.Test(t, func(t *testing.T) {
			r := working()
			o, _ := leading(t, nil, r)
			had := o.Fire(about("had"))
			pass(time.Second)
			r.mu.Lock()
			r.answer = away().answer
			r.mu.Unlock()
			missed := o.Fire(about("missed"))
			pass(time.Second)

			o.SetReceivers(nil)
			o.Resolve(had)
			o.Resolve(missed)
			if restored {
				o.SetReceivers(onCall(r))
			}
			pass(5 * time.Second)
			r.comeBack()
			pass(time.Hour)
			assert.Equal(t, []string{"had firing", "had resolved"}, r.got())
			assert.Equal(t, restored, len(o.Health().Receivers) == 1)
			assert.Empty(t, o.alerts)
		})
	}
}

func TestQueueIsBoundedAndKeepsOpenAlerts(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		r := away()
		o, _ := leading(t, nil, r)
		o.Fire(about("open"))
		for range maxPending/2 + 100 {
			o.Resolve(o.Fire(about("over")))
		}
		pass(time.Second)
		h := o.Health().Receivers[0]
		assert.Equal(t, maxPending, h.Pending)
		assert.EqualValues(t, 201, h.Dropped)
		assert.Equal(t, "open", o.lane("on-call", "webhook").queue[0].alert.ClientID)
		assert.Len(t, o.alerts, maxPending/2+1)
	})
}

type forgetful struct {
	*fake
	reminded atomic.Int64
}

func (*forgetful) RepeatEvery() time.Duration { return time.Minute }

func (f *forgetful) Repeat(_ context.Context, open []storage.Alert) error {
	f.reminded.Add(int64(len(open)))
	return nil
}

func TestOpenAlertsAreRepeatedUntilResolved(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		r := &forgetful{fake: working()}
		o, _ := leading(t, nil, r)
		a := o.Fire(about("a"))
		pass(10*time.Minute + time.Second)
		assert.EqualValues(t, 11, r.reminded.Load())
		o.Resolve(a)
		pass(time.Hour)
		assert.EqualValues(t, 11, r.reminded.Load())
	})
}

type pings struct{ atomic.Int64 }

func (p *pings) Ping(context.Context) error { p.Add(1); return nil }

func TestHeartbeatStopsWhileSomethingIsWrong(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		var p pings
		var ill atomic.Bool
		r := away()
		o, _ := leading(t, nil, r)
		o.SetHeartbeat(&p, time.Minute, func() bool { return !ill.Load() })
		within := func(d time.Duration) int64 { pass(d); return p.Swap(0) }
		assert.EqualValues(t, 3, within(150*time.Second))

		ill.Store(true)
		assert.Zero(t, within(time.Hour))
		o.Fire(about("a"))
		pass(0)
		ill.Store(false)
		assert.Zero(t, within(time.Hour), "a receiver is failing")
		r.comeBack()
		assert.NotZero(t, within(2*time.Minute))

		o.SetHeartbeat(nil, 0, nil)
		assert.Zero(t, within(time.Hour))
	})
}
