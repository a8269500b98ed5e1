package triage

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // unless the command line gives another
	m.Run()
}

const holdDown = 2 * time.Minute

var epoch = time.Date(2027, 3, 1, 3, 0, 0, 0, time.UTC)

// A world is a fleet, a clock and a desk, and the sink that hears from it.
type world struct {
	*Desk
	t       require.TestingT
	config  Config
	now     time.Time
	devices map[string]storage.Device
	session int64
	muted   map[string]bool // by group
	names   map[string]string

	alerts []storage.Alert // by id, less one
	said   []string        // since it was last asked
}

func newWorld(t require.TestingT, kinds ...storage.AlertKind) *world {
	if kinds == nil {
		kinds = storage.AlertKinds()
	}
	w := &world{t: t, now: epoch, devices: map[string]storage.Device{}, muted: map[string]bool{}, names: map[string]string{}}
	w.config = Config{
		Name: "on-call", Kinds: kinds, For: holdDown, Sink: w,
		Selects:  func(d storage.Device) bool { return !strings.HasPrefix(d.ClientID, "other") },
		Muted:    func(d storage.Device) bool { return w.muted[d.Group] },
		NameOf:   func(id string) string { return w.names[id] },
		Sessions: func() []storage.Session { return nil },
		Style:    &Style{Location: time.UTC, Dashboard: "https://example.com/kw/"},
	}
	w.Desk = New(w.config)
	return w
}

func (w *world) Fire(a storage.Alert) storage.Alert {
	a.ID = int64(len(w.alerts) + 1)
	w.alerts, w.said = append(w.alerts, a), append(w.said, a.Text)
	return a
}

func (w *world) Update(a storage.Alert) {
	require.False(w.t, w.alerts[a.ID-1].Resolved(), "alert %d has been resolved already", a.ID)
	w.alerts[a.ID-1] = a
}

func (w *world) Resolve(a storage.Alert) {
	w.Update(a)
	w.said = append(w.said, a.ResolvedText)
}

func (w *world) open() []storage.Alert {
	return slices.DeleteFunc(slices.Clone(w.alerts), storage.Alert.Resolved)
}

// pass lets time go by, and ticks when the desk asks.
func (w *world) pass(d time.Duration) {
	end := w.now.Add(d)
	for next := w.Next(); !next.IsZero() && !next.After(end); next = w.Next() {
		w.now = later(w.now, next)
		w.Tick(w.now)
	}
	w.now = end
}

// hears lets time go by, and checks all that has been said since the last call.
func (w *world) hears(d time.Duration, texts ...string) {
	if h, ok := w.t.(interface{ Helper() }); ok {
		h.Helper()
	}
	w.pass(d)
	require.Equal(w.t, texts, w.said)
	w.said = nil
}

// change edits devices. An id such as "depot-1" is in the group depot, and "gw/a" a child of gw.
func (w *world) change(ids []string, edit func(*storage.Device)) {
	for _, id := range ids {
		d, known := w.devices[id]
		if !known {
			w.session++
			d = storage.Device{ClientID: id, SessionID: w.session, RemoteAddr: fmt.Sprintf("[fd00::%x:%x]:1", w.session>>16, w.session&0xffff)}
			if gateway, _, isChild := strings.Cut(id, "/"); isChild {
				d.Gateway = gateway
			}
			if group, _, inGroup := strings.Cut(id, "-"); inGroup {
				d.Group = group
			}
		}
		was := d.State
		edit(&d)
		if d.State != was {
			d.Since = w.now
		}
		w.devices[id] = d
		w.Observe(d, w.now)
	}
}

func (w *world) connect(ids ...string) {
	w.change(ids, func(d *storage.Device) {
		w.session++
		d.State, d.Reason, d.SessionID, d.LastSeenAt = storage.Online, "", w.session, w.now
	})
}

func (w *world) leave(reason storage.EndReason, ids ...string) {
	w.change(ids, func(d *storage.Device) { d.State, d.Reason, d.LastSeenAt = storage.Offline, reason, w.now })
}

func (w *world) timeOut(heard time.Time, ids ...string) {
	w.change(ids, func(d *storage.Device) { d.State, d.Reason, d.LastSeenAt = storage.Offline, storage.EndTimeout, heard })
}

func (w *world) all() []storage.Device {
	return slices.SortedFunc(maps.Values(w.devices), func(a, b storage.Device) int { return strings.Compare(a.ClientID, b.ClientID) })
}

// restart stops the broker for a while. The next knows only what the audit has.
func (w *world) restart(down time.Duration) {
	for id, d := range w.devices {
		if d.State.Connected() {
			d.State, d.Reason, d.Since, d.LastSeenAt = storage.Offline, storage.EndShutdown, w.now, w.now
			w.devices[id] = d
		}
	}
	w.config.Down = storage.Window{Since: w.now, Until: w.now.Add(down)}
	w.now = w.now.Add(down)
	w.Desk = New(w.config)
	w.Restore(w.open(), w.all(), w.now)
}

func numbered(prefix string, from, to int) (ids []string) {
	for i := from; i <= to; i++ {
		ids = append(ids, fmt.Sprint(prefix, i))
	}
	return ids
}
