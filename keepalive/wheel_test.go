package keepalive

import (
	"flag"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // unless the command line gives another
	goleak.VerifyTestMain(m)
}

// fired notes how long after its start each value expired.
type fired struct {
	start time.Time
	mu    sync.Mutex
	after map[string]time.Duration
}

func newFired() *fired { return &fired{start: time.Now(), after: map[string]time.Duration{}} }

func (f *fired) note(batch []Expiry[string]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, x := range batch {
		f.after[x.Value] = time.Since(f.start)
	}
}

func (f *fired) check(t *testing.T, want map[string]time.Duration) {
	t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	require.Equal(t, want, f.after)
}

// run turns w whenever it asks to be, for d.
func run[T any](w *Wheel[T], d time.Duration) {
	for end := time.After(d); ; {
		select {
		case <-w.timer.C:
			w.turn()
		case <-end:
			return
		}
	}
}

func TestWheelWakesForEachDeadline(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		f := newFired()
		w := NewWheel(Options[string]{OnExpire: f.note})
		defer w.Close()

		w.Watch("sooner than the heartbeat", 3*time.Millisecond)
		w.Watch("an hour", time.Hour)
		w.Watch("never", Never)
		w.Watch("longest", math.MaxInt64)
		w.Watch("weeks", 21*24*time.Hour)
		w.Watch("overdue", -time.Second)
		touched := w.Watch("touched", 2*time.Second)
		shortened := w.Watch("shortened", time.Hour)
		stopped := w.Watch("stopped", 2*time.Second)

		time.Sleep(1010 * time.Millisecond)
		touched.Touch()
		shortened.SetTimeout(time.Second)
		stopped.Stop()
		time.Sleep(2 * time.Hour)

		f.check(t, map[string]time.Duration{
			"overdue":                   time.Millisecond,
			"sooner than the heartbeat": 3 * time.Millisecond,
			"shortened":                 1010 * time.Millisecond,
			"touched":                   3010 * time.Millisecond,
			"an hour":                   time.Hour,
		})
		assert.Equal(t, f.start.Add(1010*time.Millisecond), touched.LastSeen())
		assert.Equal(t, Stats{Entries: 3, Slots: 448, OccupiedSlots: 1, FullestSlot: 1}, w.Stats())
	})
}

func TestRecheckCountsAsATouch(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		f := newFired()
		heard := f.start.Add(400 * time.Millisecond)
		w := NewWheel(Options[string]{
			OnExpire: f.note,
			Recheck: func(v string, silence time.Duration) time.Duration {
				if v == "vouched for" {
					return time.Since(heard)
				}
				return silence + time.Hour
			},
		})
		defer w.Close()
		e := w.Watch("vouched for", time.Second)
		w.Watch("not", time.Second)
		time.Sleep(time.Minute)

		f.check(t, map[string]time.Duration{"not": time.Second, "vouched for": 1400 * time.Millisecond})
		assert.Equal(t, heard, e.LastSeen())
	})
}

func TestCallbacksMayUseTheWheel(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		f := newFired()
		entries := map[string]*Entry[string]{}
		var w *Wheel[string]
		w = newWheel(Options[string]{
			Recheck: func(v string, silence time.Duration) time.Duration {
				switch v {
				case "stopped":
					entries[v].Stop()
				case "unlimited":
					entries[v].SetTimeout(Never)
				case "extended":
					entries[v].SetTimeout(3 * time.Second)
				}
				return silence
			},
			OnExpire: func(batch []Expiry[string]) {
				if f.note(batch); batch[0].Value == "extended" {
					w.Watch("successor", time.Second)
				}
			},
		})
		for _, v := range []string{"stopped", "unlimited", "extended"} {
			entries[v] = w.Watch(v, time.Second)
		}
		run(w, time.Minute)
		f.check(t, map[string]time.Duration{"extended": 3 * time.Second, "successor": 4 * time.Second})
	})
}

func TestStallIsNotSilence(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		f := newFired()
		var stalls []time.Duration
		w := newWheel(Options[string]{OnExpire: f.note, OnStall: func(d time.Duration) { stalls = append(stalls, d) }})
		live := w.Watch("live", 3*time.Second)
		w.Watch("grace is its timeout", 3*time.Second)
		w.Watch("grace is the stall", 11*time.Second)
		w.Watch("due well after", 30*time.Second)

		assert.False(t, w.StalledWithin(time.Hour))
		time.Sleep(10 * time.Second)
		assert.True(t, w.StalledWithin(0))
		run(w, time.Second)
		assert.True(t, w.StalledWithin(2*time.Second))
		assert.False(t, w.StalledWithin(time.Second))
		require.True(t, live.Touch())
		run(w, time.Minute)

		assert.Equal(t, []time.Duration{10 * time.Second}, stalls)
		f.check(t, map[string]time.Duration{
			"grace is its timeout": 13 * time.Second,
			"live":                 14 * time.Second,
			"grace is the stall":   20 * time.Second,
			"due well after":       30 * time.Second,
		})
	})
}

func TestRepeatedStallsStillFindTheDead(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		f := newFired()
		w := newWheel(Options[string]{OnExpire: f.note})
		live := w.Watch("live", time.Second)
		w.Watch("dead", time.Second)
		for range 20 {
			time.Sleep(5 * time.Second)
			run(w, 50*time.Millisecond)
			require.True(t, live.Touch())
		}
		f.check(t, map[string]time.Duration{"dead": 15100 * time.Millisecond})
	})
}

func TestStampsAreSharedOnlyWhileBusy(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		w := newWheel(Options[int]{})
		e := w.Watch(0, time.Hour)
		touchFor := func(turns, perTurn int) (shared bool) {
			for range turns {
				for range perTurn {
					e.Touch()
				}
				run(w, heartbeat+time.Microsecond)
			}
			return w.clock.shared.Load() != 0
		}
		assert.False(t, touchFor(5, 9_000), "90,000 a second")
		assert.True(t, touchFor(2, 11_000), "110,000 a second")
		assert.False(t, touchFor(11, 1), "a second later")
	})
}

func TestATurnLooksOnlyAtWhatIsDue(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		largest, total := 0, 0
		w := newWheel(Options[int]{OnExpire: func(batch []Expiry[int]) {
			largest, total = max(largest, len(batch)), total+len(batch)
		}})
		idle := w.Watch(0, time.Hour)
		slot := idle.slot
		for i := range 10 * maxBatch {
			w.Watch(i, time.Second)
		}
		idle.setTimeout(time.Millisecond) // a look would now expire it
		run(w, time.Minute)

		assert.Equal(t, slot, idle.slot)
		assert.Equal(t, 10*maxBatch, total)
		assert.Equal(t, maxBatch, largest)
	})
}

// This one needs real time, since the race is between processors.
func TestTouchWinsOrLearnsThatItLost(t *testing.T) {
	type watched struct {
		entry    *Entry[*watched]
		touched  time.Time // just before the last touch that won
		expired  time.Time
		expiries atomic.Int32
	}
	const timeout = time.Millisecond
	var pending sync.WaitGroup
	w := NewWheel(Options[*watched]{OnExpire: func(batch []Expiry[*watched]) {
		for _, x := range batch {
			x.Value.expired = time.Now()
			x.Value.expiries.Add(1)
			pending.Done()
		}
	}})
	defer w.Close()

	all := make([]watched, 8000)
	pending.Add(len(all))
	for part := range slices.Chunk(all, 2000) {
		pending.Go(func() {
			for i := range part {
				part[i].touched = time.Now()
				part[i].entry = w.Watch(&part[i], timeout)
			}
			for range 300 {
				for i := range part {
					if now := time.Now(); part[i].entry.Touch() {
						part[i].touched = now
					}
				}
			}
		})
	}
	pending.Wait()

	for i := range all {
		x := &all[i]
		require.EqualValues(t, 1, x.expiries.Load())
		require.GreaterOrEqual(t, x.expired.Sub(x.touched), timeout)
		require.False(t, x.entry.Touch())
	}
}

func TestTouchTakesNoLockAndAllocatesNothing(t *testing.T) {
	w := newWheel(Options[string]{})
	e := w.Watch("", time.Hour)
	w.mu.Lock()
	defer w.mu.Unlock()
	assert.Zero(t, testing.AllocsPerRun(100, func() { e.Touch() }))
	assert.LessOrEqual(t, unsafe.Sizeof(*e), 40+unsafe.Sizeof(e.value))
}

func TestAnEmptyWheelSleepsAndStillNoticesAStallOnceItIsUsed(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		expired := 0
		w := newWheel(Options[int]{OnExpire: func(batch []Expiry[int]) { expired += len(batch) }})
		w.turn()
		time.Sleep(time.Hour)
		require.Greater(t, w.wakeAt, w.clock.now())
		require.False(t, w.StalledWithin(time.Hour))

		w.Watch(1, time.Second)
		time.Sleep(2 * time.Second) // without a turn
		w.turn()
		require.Zero(t, expired)
		for range time.Second / heartbeat {
			time.Sleep(heartbeat)
			w.turn()
		}
		require.Equal(t, 1, expired)
	})
}
