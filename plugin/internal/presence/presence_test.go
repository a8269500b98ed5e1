package presence

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// A world is a table with sessions that are only records.
type world struct {
	*Table
	lastID  int64
	changes []string
}

func inWorld(t *testing.T, list []rules.Rule, test func(t *testing.T, w *world)) {
	fakeclock.Test(t, func(t *testing.T) {
		line := timeline.New(nil, slog.New(slog.DiscardHandler))
		defer line.Wheel.Close()
		table, err := Load(t.Context(), line, Config{Rules: rules.NewBook(list), FlapDrops: 2})
		require.NoError(t, err)
		w, start := &world{Table: table}, time.Now()
		table.Observe(func(st *Status) {
			c := st.Condition()
			change := fmt.Sprint(time.Since(start), " ", cmp.Or(c.State, "forgotten"), " ", c.Reason)
			if c.Flapping {
				change += " flapping"
			}
			w.changes = append(w.changes, strings.Join(strings.Fields(change), " "))
		})
		test(t, w)
	})
}

// story returns the changes so far.
func (w *world) story() []string {
	synctest.Wait()
	w.line.Lock()
	defer w.line.Unlock()
	return slices.Clone(w.changes)
}

type fakeLease struct {
	Session
	world  *world
	record storage.Session
}

func (w *world) connect(id string) *fakeLease {
	w.line.Lock()
	defer w.line.Unlock()
	w.lastID++
	l := &fakeLease{world: w, record: storage.Session{ID: w.lastID, ClientID: id, LastSeenAt: time.Now()}}
	l.Lease = l
	w.AttachLocked(&l.Session)
	return l
}

func (l *fakeLease) end(reason storage.EndReason) {
	l.world.line.Lock()
	defer l.world.line.Unlock()
	l.EvictLocked(reason)
}

func (l *fakeLease) DescribeLocked() storage.Session { return l.record }
func (l *fakeLease) PolicyLocked() rules.Policy {
	return l.world.config.Rules.Lookup(rules.Client{ID: l.record.ClientID})
}
func (l *fakeLease) CheckpointLocked()             {}
func (l *fakeLease) TimeOutLocked(storage.Timeout) { l.EvictLocked(storage.EndTimeout) }

func (l *fakeLease) EvictLocked(reason storage.EndReason) {
	r := l.record
	r.EndedAt, r.EndReason = time.Now(), reason
	if reason == storage.EndDisconnect {
		r.Sleep = l.PolicyLocked().WakeLimit
	}
	l.world.DetachLocked(&l.Session, r, false)
}

func TestDeviceIsKnownUntilItIsForgotten(t *testing.T) {
	inWorld(t, nil, func(t *testing.T, w *world) {
		l := w.connect("d")
		require.ErrorIs(t, w.Forget("d"), ErrConnected)
		l.end(storage.EndKicked)
		assert.Equal(t, 1, w.Counts()[storage.Offline])
		require.NoError(t, w.Forget("d"))
		assert.Empty(t, w.Devices())
		assert.Equal(t, []string{"0s online", "0s offline kicked", "0s forgotten"}, w.story())
	})
}

func TestOnlyConnectedTimeCountsTowardsStale(t *testing.T) {
	inWorld(t, []rules.Rule{{ClientID: "*", PublishEvery: 4 * time.Second, Topic: "kwh"}}, func(t *testing.T, w *world) {
		l := w.connect("d")
		time.Sleep(2 * time.Second)
		l.end(storage.EndDisconnect)
		time.Sleep(20 * time.Second)
		l = w.connect("d")
		w.Published(&l.Session, "other")
		time.Sleep(10 * time.Second)
		w.Published(&l.Session, "kwh")
		assert.Equal(t, []string{"0s online", "2s offline disconnect", "22s online", "26s stale timeout", "32s online"}, w.story())
	})
}

func TestSleeperBecomesOverdue(t *testing.T) {
	inWorld(t, []rules.Rule{{ClientID: "*", WakeEvery: 10 * time.Second}}, func(t *testing.T, w *world) {
		w.connect("d").end(storage.EndDisconnect)
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"0s online", "0s sleeping disconnect", "15s overdue timeout"}, w.story())
	})
}

func TestFlappingClearsAfterACalmWindow(t *testing.T) {
	inWorld(t, nil, func(t *testing.T, w *world) {
		w.connect("d").end(storage.EndTimeout)
		w.connect("d").end(storage.EndTimeout)
		time.Sleep(10 * time.Minute)
		assert.Equal(t, []string{"0s offline timeout flapping", "5m0s offline timeout"}, w.story()[3:])
	})
}

func TestDepartureWaitsForTheOtherBrokers(t *testing.T) {
	inWorld(t, nil, func(t *testing.T, w *world) {
		w.ApplyPeerChanges(storage.PeerChanges{})
		moved, gone := w.connect("moved"), w.connect("gone")
		moved.end(storage.EndTimeout)
		gone.end(storage.EndKicked)
		elsewhere := storage.KnownDevice{Device: storage.Device{ClientID: "moved", SessionID: 9, State: storage.Online, Node: "b"}}
		w.ApplyPeerChanges(storage.PeerChanges{Devices: []storage.KnownDevice{elsewhere}})
		assert.Equal(t, 2, w.Counts()[storage.Online])
		w.ApplyPeerChanges(storage.PeerChanges{})

		w.connect("unanswered").end(storage.EndKicked)
		time.Sleep(time.Second)
		assert.Equal(t, []string{"0s online", "0s offline kicked", "0s online", "600ms offline kicked"}, w.story()[2:])
	})
}

func TestIgnoredSleeperIsAwaitedAgain(t *testing.T) {
	sleepers := []rules.Rule{{ClientID: "*", WakeEvery: 10 * time.Second}}
	inWorld(t, sleepers, func(t *testing.T, w *world) {
		w.connect("d").end(storage.EndDisconnect)
		for _, list := range [][]rules.Rule{{{ClientID: "*", Ignore: true}}, sleepers} {
			w.SetRules(rules.NewBook(list))
			w.ApplyRules()
		}
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"0s forgotten", "0s sleeping disconnect", "15s overdue timeout"}, w.story()[2:])
	})
}

func TestAPeerCannotMakeAConnectedSleeperOverdue(t *testing.T) {
	inWorld(t, nil, func(t *testing.T, w *world) {
		l := w.connect("d")
		mistaken := storage.KnownDevice{Device: storage.Device{ClientID: "d", SessionID: l.record.ID, State: storage.Overdue}}
		w.ApplyPeerChanges(storage.PeerChanges{Devices: []storage.KnownDevice{mistaken}})
		assert.Equal(t, []string{"0s online", "0s online"}, w.story())
	})
}
