package keepalive

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// boundaries are the durations at which an entry changes slot, lap or level.
func boundaries() []time.Duration {
	var all []time.Duration
	for width := tick; width < 1000*24*time.Hour; width *= slotsPerLevel {
		for slots := range time.Duration(slotsPerLevel + 1) {
			for _, off := range []time.Duration{-tick, -1, 0, 1, tick} {
				if d := (slots+1)*width + off; d > 0 && d <= maxTimeout {
					all = append(all, d)
				}
			}
		}
	}
	return all
}

func inTicks(d time.Duration) time.Duration { return (d + tick - 1).Truncate(tick) }

// drain turns w until nothing is due.
func drain[T any](w *Wheel[T]) {
	for w.turn(); w.wakeAt <= w.clock.now(); {
		w.turn()
	}
}

// skip lets d pass without a turn, and without that counting as a stall.
func skip[T any](w *Wheel[T], d time.Duration) {
	time.Sleep(d)
	w.wakeAt, w.ranAt = w.clock.now(), w.clock.now()
}

// twin is the naive account of one entry.
type twin struct {
	entry   *Entry[*twin]
	timeout time.Duration
	touched time.Time
	stamped time.Time // the latest that the wheel may take touched to be
	shared  int64     // its stamp, until a turn has retired that
	gone    bool
}

type model struct {
	wheel    *Wheel[*twin]
	twins    []*twin
	stallEnd time.Time
	stallMax time.Duration
}

func (m *model) touch(tw *twin) {
	tw.touched = time.Now()
	if tw.shared = m.wheel.clock.shared.Load(); tw.shared != 0 {
		tw.stamped = tw.touched.Add(stampAhead)
	} else if tw.touched.After(tw.stamped) {
		tw.stamped = tw.touched
	}
}

// turn brings the wheel up to date and checks that it has missed nobody.
func (m *model) turn(t *rapid.T) {
	drain(m.wheel)
	now, watched := time.Now(), 0
	for _, tw := range m.twins {
		if tw.gone {
			continue
		}
		watched++
		if tw.shared != 0 && now.After(tw.stamped) {
			tw.stamped = now
		}
		if tw.shared != m.wheel.clock.shared.Load() {
			tw.shared = 0
		}
		require.WithinRange(t, tw.entry.LastSeen(), tw.touched, tw.stamped)

		inGrace := now.Before(m.stallEnd.Add(min(m.stallMax, tw.timeout) + tick))
		if tw.timeout != Never && !inGrace {
			require.Less(t, now.Sub(tw.stamped), tw.timeout+tick, "missed an expiry")
		}
	}
	require.Equal(t, watched, m.wheel.Stats().Entries)
}

func TestWheelAgreesWithNaiveModel(t *testing.T) {
	durations := rapid.OneOf(
		rapid.SampledFrom(boundaries()[:5*5*(slotsPerLevel+1)]), // up to 13 days
		rapid.Map(rapid.Int64Range(1, 200_000), func(us int64) time.Duration {
			return time.Duration(us) * time.Microsecond
		}),
	)
	timeouts := rapid.OneOf(durations, durations, durations, rapid.Just(Never))

	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := new(model)
			m.wheel = newWheel(Options[*twin]{
				OnExpire: func(batch []Expiry[*twin]) {
					for _, x := range batch {
						tw := x.Value
						require.False(t, tw.gone, "expired twice, or after Stop")
						require.NotEqual(t, Never, tw.timeout)
						require.Equal(t, tw.timeout, x.Timeout)
						require.GreaterOrEqual(t, x.Silence, tw.timeout)
						require.GreaterOrEqual(t, time.Since(tw.touched), x.Silence, "expired early")
						tw.gone = true
					}
				},
				OnStall: func(d time.Duration) { m.stallEnd, m.stallMax = time.Now(), max(m.stallMax, d) },
			})
			some := func(t *rapid.T) *twin {
				if len(m.twins) == 0 {
					t.Skip("nothing is watched")
				}
				return m.twins[rapid.IntRange(0, len(m.twins)-1).Draw(t, "entry")]
			}

			t.Repeat(map[string]func(*rapid.T){
				"watch": func(t *rapid.T) {
					timeout := timeouts.Draw(t, "timeout")
					tw := &twin{timeout: inTicks(timeout)}
					tw.entry = m.wheel.Watch(tw, timeout)
					m.touch(tw)
					m.twins = append(m.twins, tw)
				},
				"touch": func(t *rapid.T) {
					tw := some(t)
					require.Equal(t, !tw.gone, tw.entry.Touch())
					m.touch(tw)
				},
				"set timeout": func(t *rapid.T) {
					tw := some(t)
					timeout := timeouts.Draw(t, "timeout")
					tw.timeout = inTicks(timeout)
					require.Equal(t, !tw.gone, tw.entry.SetTimeout(timeout))
				},
				"stop": func(t *rapid.T) {
					tw := some(t)
					require.Equal(t, !tw.gone, tw.entry.Stop())
					tw.gone = true
				},
				"get busy":  func(t *rapid.T) { m.wheel.clock.shareUntil = m.wheel.clock.now() + durations.Draw(t, "for") },
				"turn":      m.turn,
				"late turn": func(t *rapid.T) { skip(m.wheel, durations.Draw(t, "by")); m.turn(t) },
				"stall":     func(t *rapid.T) { time.Sleep(durations.Draw(t, "for")) },
			})
		})
	})
}

// Following the wheel's own plan, every timeout fires on the first tick at or
// after its deadline, wherever the cursor stood when it was set.
func TestEveryBoundaryFiresOnItsTick(t *testing.T) {
	all := boundaries()
	rapid.Check(t, func(t *rapid.T) {
		offset := rapid.SampledFrom(all).Draw(t, "cursor")
		rapid.SyncTest(t, func(t *rapid.T) {
			var w *Wheel[instant]
			fired := 0
			w = newWheel(Options[instant]{OnExpire: func(batch []Expiry[instant]) {
				for _, x := range batch {
					if late := w.clock.now() - x.Value; late < 0 || late >= tick {
						t.Fatalf("a timeout of %v fired %v late", x.Timeout, late)
					}
					fired++
				}
			}})
			skip(w, offset)
			drain(w)
			for _, timeout := range all {
				w.Watch(w.clock.now()+inTicks(timeout), timeout)
			}
			for due, ok := w.slots.next(); ok; due, ok = w.slots.next() {
				skip(w, due-w.clock.now())
				drain(w)
			}
			require.Equal(t, len(all), fired)
		})
	})
}

func TestForgottenOverrunsStillResolveLateEnough(t *testing.T) {
	var c clock
	overrunAt := func(i int) overrun {
		stamp := instant(i+1) * time.Second
		return overrun{stamp, stamp + instant(1+i%7)*time.Millisecond}
	}
	const n = 3 * maxOverruns
	for i := range n {
		c.record(overrunAt(i))
	}
	require.LessOrEqual(t, len(c.overruns), maxOverruns)
	for i := range n {
		o := overrunAt(i)
		if got := c.resolve(o.stamp); got < o.until || got > o.stamp+7*time.Millisecond {
			t.Fatalf("%+v resolves to %v", o, got)
		}
	}
}
