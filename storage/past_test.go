package storage_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

var pasts = flag.Uint64("pasts", 1, "further random histories in which the past must not change")

// seeds starts with those that have found faults.
func seeds() []uint64 {
	all := []uint64{19, 25}
	for n := range *pasts {
		all = append(all, 100+n)
	}
	return all
}

// A world records what a broker would of a fleet to which random things happen.
type world struct {
	*story
	*rand.Rand
	muter   *rand.Rand // of its own, so that a seed's history is the same without mutes
	now     time.Time
	seq     int64
	clients []*client
}

type client struct {
	id, group      string
	sleep          time.Duration
	known, ignored bool
	last           storage.Session
	due            time.Time // zero unless it sleeps
	lingers        bool      // it sleeps with its connection open
	missed         time.Time // when it became overdue, if it still is
}

func (c *client) connected() bool { return c.last.ID != 0 && c.last.EndReason == "" }

func (c *client) membership() storage.Membership {
	if !c.known || c.ignored {
		return storage.Membership{}
	}
	return storage.Membership{InFleet: true, Group: c.group}
}

var worldGroups = []string{"north", "south", ""}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{story: newStory(t), Rand: rand.New(rand.NewPCG(seed, 0)), muter: rand.New(rand.NewPCG(seed, 1)), now: epoch}
	for i := range 12 {
		c := &client{id: fmt.Sprint("dev,", i), group: worldGroups[i%2]}
		if i >= 9 {
			c.sleep = 20 * time.Minute
		}
		if i >= 9 && seed%2 == 0 {
			c.lingers, c.group = true, "north"
		}
		w.clients = append(w.clients, c)
	}
	return w
}

func (w *world) offset() string { return w.now.Sub(epoch).String() }

func (w *world) save(c *client, state storage.State) {
	w.seq++
	if c.membership().InFleet {
		w.run.DeviceChanged(w.device(c, state))
	}
}

func (w *world) device(c *client, state storage.State) storage.Device {
	return storage.Device{
		ClientID: c.id, Group: c.group, State: state, Reason: c.last.EndReason, Since: w.now, Seq: w.seq,
		SessionID: c.last.ID, Node: c.last.Node, RemoteAddr: c.last.RemoteAddr, LastSeenAt: c.last.LastSeenAt,
	}
}

// wake has a sleeper speak on its open connection, and reports whether it had one.
func (w *world) wake(c *client) bool {
	if !c.lingers || !c.connected() {
		return false
	}
	late := storage.LateWake{SessionID: c.last.ID, ClientID: c.id, LastSeenAt: c.last.LastSeenAt, TimedOutAt: c.missed, BackAt: w.now}
	c.last.LastSeenAt, c.last.Sleep, c.due, c.missed = w.now, 0, time.Time{}, time.Time{}
	if !c.ignored {
		c.last.Sleep, c.due = c.sleep, w.now.Add(c.sleep)
	}
	w.run.Renewed(c.last)
	if !late.TimedOutAt.IsZero() {
		w.run.WokeLate(late)
		w.save(c, storage.Online)
	}
	return true
}

func (w *world) connect(c *client) {
	if w.wake(c) {
		return
	}
	w.end(c, storage.EndTakenOver)
	c.missed = time.Time{}
	c.last, c.known, c.due = newSession(w.run, w.now), !c.ignored || c.known, time.Time{}
	c.last.ClientID, c.last.Group, c.last.NonDevice = c.id, c.group, c.ignored
	w.run.Began(c.last)
	w.save(c, storage.Online)
	if c.lingers {
		w.wake(c)
	} else if c.sleep > 0 {
		w.end(c, storage.EndReasons()[w.IntN(3)])
	}
}

func (w *world) end(c *client, reason storage.EndReason) {
	if !c.connected() {
		return
	}
	w.wake(c)
	c.last.LastSeenAt = w.now
	end, state := w.now, storage.Offline
	if reason == storage.EndTimeout {
		end = c.last.ExpiresAt()
		w.run.TimedOut(timeoutOf(c.last))
	}
	if c.sleep > 0 && !c.ignored {
		c.last.Sleep, c.due, state = c.sleep, w.now.Add(c.sleep), storage.Sleeping
	}
	c.last = ended(c.last, end.Sub(c.last.ConnectedAt), reason)
	w.run.Ended(c.last)
	w.save(c, state)
}

// move changes the place of c in the fleet, as an operator does.
func (w *world) move(c *client, edit func()) {
	old := c.membership()
	w.wake(c)
	edit()
	state := storage.Offline
	if c.connected() {
		c.known = c.known || !c.ignored
		c.last.Group, c.last.NonDevice, state = c.group, c.ignored, storage.Online
		w.run.Renewed(c.last)
		w.wake(c)
	}
	if c.membership() == old {
		return
	}
	w.save(c, state)
	w.run.MembershipChanged(storage.MembershipChange{ClientID: c.id, Seq: w.seq, SessionID: c.last.ID, At: w.now, Old: old, New: c.membership()})
	if c.membership().InFleet {
		return
	}
	c.due = time.Time{}
	if c.ignored {
		w.run.DeviceIgnored(w.device(c, state))
	} else {
		w.run.DeviceForgotten(c.id, c.last.ID, w.seq)
	}
}

func (w *world) restart() {
	for _, c := range w.clients {
		w.end(c, storage.EndShutdown)
	}
	w.stop(w.offset())
	w.now = w.now.Add(time.Duration(1+w.IntN(40)) * time.Minute)
	w.boot(w.offset())
	for _, c := range w.clients {
		if !c.due.IsZero() {
			c.due = w.now.Add(c.sleep / 2)
		}
		if c.last.EndReason == storage.EndShutdown && w.IntN(4) > 0 {
			w.connect(c)
		}
	}
}

// maintain sometimes mutes, now or for later, and sometimes unmutes.
func (w *world) maintain() {
	minutes := func(n int) time.Duration { return time.Duration(w.muter.IntN(n)) * time.Minute }
	target := storage.MuteTarget{ClientID: w.clients[w.muter.IntN(len(w.clients))].id}
	switch w.muter.IntN(40) {
	case 0:
		w.exec(`UPDATE mutes SET ends_at = $1 WHERE starts_at <= $1 AND ends_at > $1`, w.now.Format(columnTime))
		return
	case 1:
		target = storage.MuteTarget{All: true}
	case 2, 3:
		target = storage.MuteTarget{Group: worldGroups[w.muter.IntN(2)]}
	case 4, 5, 6, 7:
	default:
		return
	}
	from := w.now.Sub(epoch) + minutes(2)*10
	w.mute(target, from.String(), (from + time.Minute + minutes(90)).String())
}

// live lets n things happen.
func (w *world) live(n int) {
	for range n {
		w.now = w.now.Add(time.Duration(30+w.IntN(400)) * time.Second)
		for _, c := range w.clients {
			if !c.due.IsZero() && c.due.Before(w.now) {
				missed := timeoutOf(c.last)
				missed.Kind, missed.TimedOutAt, missed.Enforced, c.due = storage.KindWake, c.due, false, time.Time{}
				c.missed = missed.TimedOutAt
				w.run.TimedOut(missed)
				w.save(c, storage.Overdue)
			}
		}
		w.maintain()
		c := w.clients[w.IntN(len(w.clients))]
		switch lot := w.IntN(100); {
		case lot < 55:
			w.connect(c)
		case lot < 67:
			w.end(c, storage.EndReasons()[w.IntN(3)])
		case lot < 73:
			for _, other := range w.clients {
				if other.group == c.group {
					w.end(other, storage.EndTimeout)
				}
			}
		case lot < 81:
			w.move(c, func() { c.known = c.connected() && c.known })
		case lot < 89:
			w.move(c, func() { c.group = worldGroups[w.IntN(len(worldGroups))] })
		case lot < 95:
			w.move(c, func() { c.ignored = !c.ignored && w.IntN(2) == 0 })
		case lot < 97:
			w.run.Stalled(storage.Stall{EndedAt: w.now, Duration: 10 * time.Second})
		default:
			w.restart()
		}
	}
	w.flush()
}

// A verdict is all that is said about a window.
type verdict struct {
	Fleet, North analysis.FleetUptime
	Timelines    []analysis.Timeline
	Incidents    []analysis.Incident
}

func (w *world) ask(in storage.Window) (a verdict) {
	ctx := w.t.Context()
	a.Fleet = must(w.FleetUptime(ctx, analysis.FleetQuery{Window: in}))
	for _, g := range a.Fleet.Groups {
		if g.Group == "north" {
			a.North = must(w.FleetUptime(ctx, analysis.FleetQuery{Window: in, Group: g.Group}))
			require.Equal(w.t, g.Totals, a.North.Total)
		}
	}
	var ids []string
	for _, c := range w.clients {
		ids = append(ids, c.id)
	}
	for _, u := range a.Fleet.Worst {
		require.Equal(w.t, u, must(w.Uptime(ctx, u.ClientID, in)))
	}
	a.Timelines = must(w.Timelines(ctx, ids, in))
	var muted time.Duration
	for _, line := range a.Timelines {
		if !slices.ContainsFunc(a.Fleet.Worst, func(u analysis.Uptime) bool { return u.ClientID == line.ClientID }) {
			continue // it is ignored
		}
		for _, span := range line.Spans {
			if span.Phase == analysis.PhaseMuted {
				muted += span.To.Sub(span.From)
			}
		}
	}
	require.Equal(w.t, muted.Milliseconds(), a.Fleet.Total.MutedMs)
	a.Incidents = must(w.Incidents(ctx, analysis.IncidentQuery{Window: in}))
	return a
}

func TestThePastDoesNotChange(t *testing.T) {
	for _, seed := range seeds() {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, seed)
			w.live(150)
			// The last minutes are left out, in which a device may yet return from a restart.
			lived := w.now.Sub(epoch) - 3*time.Minute
			for _, c := range w.clients {
				w.wake(c) // which settles whether it was there
			}
			w.flush()
			const steps = 5
			var windows []storage.Window
			var said []verdict
			for i := range steps {
				since := (lived / steps * time.Duration(i)).Truncate(time.Second)
				until := since + time.Duration(w.Int64N(int64(lived-since)))
				windows = append(windows, between(since.String(), until.String()))
				said = append(said, w.ask(windows[i]))
			}

			assert.True(t, slices.ContainsFunc(said, func(v verdict) bool { return v.Fleet.Total.MutedMs > 0 }), "some window has muted time")

			for i, in := range windows {
				w.live(15)
				assert.Equal(t, said[i], w.ask(in), "window %d after more has happened", i)
				must(w.Prune(t.Context(), in.Since, nil))
				assert.Equal(t, said[i], w.ask(in), "window %d after pruning up to it", i)
			}
			first, horizon := w.ask(windows[0]), windows[steps-1].Since
			assert.Equal(t, horizon, first.Fleet.PrunedBefore)
			assert.Equal(t, horizon, first.Timelines[0].PrunedBefore)
		})
	}
}
