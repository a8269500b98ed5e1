package plugin

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/plugin/inventory"
	"github.com/keepwatch/keepwatch/storage"
)

// listing makes an inventory of rows of client id, name, group and floor.
func listing(t testing.TB, rows ...string) *inventory.Inventory {
	inv, err := inventory.Read(strings.NewReader("client_id,name,group,floor\n" + strings.Join(rows, "\n")))
	require.NoError(t, err)
	return inv
}

func TestAListedDeviceIsNeverSeenUntilItConnects(t *testing.T) {
	s := withPresence(Rule{ClientID: "*", Group: "by-rule"})
	s.Inventory = listing(t, "a,Door,north", "b,Pump")
	inBubble(t, s, func(t *testing.T, b *broker) {
		w := b.watchAll()
		r := w.next()
		assert.JSONEq(t, fmt.Sprintf(`{"client_id":"a","name":"Door","state":"never_seen","reason":"","group":"north",
			"since":"2000-01-01T00:00:00.000Z","last_seen":null,"seq":%d}`, r.Seq), string(r.packet.Payload))
		w.expect("b never_seen by-rule (retained)")
		assert.Equal(t, 2, b.Stats().Devices[storage.NeverSeen])
		assert.ErrorIs(t, b.Forget("a"), ErrListed)

		disconnect(t, b.connect(hello{ID: "a"}))
		w.expect("a online north", "a offline disconnect north")
		assert.Contains(t, string(w.last["a"].packet.Payload), `"name":"Door"`)
		assert.ErrorIs(t, b.Forget("a"), ErrListed)

		require.NoError(t, b.SetRules(nil))
		w.expect("b never_seen")
	})
}

func TestANewInventoryChangesOnlyWhatDiffers(t *testing.T) {
	s := withPresence()
	s.Inventory = listing(t, "same,Same", "renamed,Old", "moved,,north", "dropped", "retired,Retired,north")
	inBubble(t, s, func(t *testing.T, b *broker) {
		b.connect(hello{ID: "renamed"})
		b.connect(hello{ID: "moved"})
		disconnect(t, b.connect(hello{ID: "retired"}))
		w := b.watchAll()
		for range 5 {
			w.next()
		}
		require.NoError(t, b.SetInventory(listing(t, "same,Same", "renamed,New", "moved,,south", "added")))
		w.expect("moved online south", "retired offline disconnect", "dropped forgotten", "renamed online", "added never_seen")
		assert.Contains(t, string(w.last["renamed"].packet.Payload), `"name":"New"`)
		assert.NotContains(t, string(w.last["retired"].packet.Payload), `"name"`)

		require.NoError(t, b.Reload([]Rule{{ClientID: "moved", Group: "south"}}, listing(t, "same,Same", "renamed,New", "added")))
		w.expect()
	})
}

func TestAListedIDIsADeviceUnlessAToolBorrowsIt(t *testing.T) {
	s := withPresence(Rule{ClientID: "test-*", Ignore: true}, Rule{Username: "tool", Ignore: true})
	s.Inventory = listing(t, "test-1")
	inBubble(t, s, func(t *testing.T, b *broker) {
		w := b.watchAll()
		disconnect(t, b.connect(hello{ID: "test-1", Username: "tool"}))
		w.expect("test-1 never_seen (retained)")
		b.connect(hello{ID: "test-1"})
		w.expect("test-1 online")
	})
}

func TestAnInventoryNeedsPresence(t *testing.T) {
	assert.ErrorContains(t, Options{Inventory: listing(t)}.Validate(), "needs presence")
}

// fleetLines gives what the inventory has a say in.
func fleetLines(devices []storage.Device) (lines []string) {
	for _, d := range devices {
		lines = append(lines, fmt.Sprint(d.ClientID, "|", d.Name, "|", d.Group, "|", d.State, "|", d.Since.UnixMilli()))
	}
	slices.Sort(lines)
	return lines
}

// awaitAudit waits until the audit lists the devices that b knows, and there are n.
func (b *broker) awaitAudit(n int) {
	b.t.Helper()
	eventually(b.t, "the audit agrees with "+b.Node(), func() bool {
		page, err := b.opts.Store.Devices(b.t.Context(), storage.DeviceQuery{})
		return err == nil && len(page.Devices) == n && slices.Equal(fleetLines(page.Devices), fleetLines(b.Devices()))
	})
}

func TestNeverSeenKeepsItsDateAcrossARestart(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		s := withPresence(Rule{ClientID: "b", Group: "by-rule"})
		s.transport, s.Store, s.Inventory = "tcp", openStore(t), listing(t, "a,Door,north", "b", "c")
		b := newBroker(t, s)
		b.connect(hello{ID: "a"})
		b.awaitAudit(3)
		before, _ := b.Device("b")
		b.stop()

		s.Inventory = listing(t, "a,Gate,north", "b", "d", "e")
		b = newBroker(t, s)
		b.awaitAudit(4)
		after, _ := b.Device("b")
		assert.Equal(t, before.Since, after.Since)
		assert.Greater(t, after.Seq, before.Seq)
		b.stop()

		s.Inventory = nil
		newBroker(t, s).awaitAudit(1)
	})
}

func TestBrokersAgreeOnTheInventoryLoadedLast(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a, b := twoPeers(t)
		all := []peer{a, b}
		agree := func(n int) {
			t.Helper()
			for _, p := range all {
				p.awaitAudit(n)
			}
		}
		require.NoError(t, a.SetInventory(listing(t, "x,Door,north,2", "y,Pump")))
		agree(2)
		x, _ := b.Inventory().Lookup("x")
		assert.Equal(t, "2", x.Labels.Get("floor"))

		b.connect(hello{ID: "x"})
		a.awaitState("x", storage.Online, "b")
		all = append(all, newPeer(t, a.database, "c"))
		require.NoError(t, b.Reload(nil, nil), "which is not b's to withdraw")
		agree(2)

		var both sync.WaitGroup
		both.Go(func() { assert.NoError(t, a.SetInventory(listing(t, "x,Gate,south", "p", "q"))) })
		both.Go(func() { assert.NoError(t, b.SetInventory(listing(t, "x,Hatch,east", "q", "r"))) })
		both.Wait()
		agree(3)

		require.NoError(t, a.SetInventory(nil))
		agree(1)
	})
}

func millionDevices(b *testing.B, from int) *inventory.Inventory {
	rows := make([]string, 1_000_000)
	for i := range rows {
		rows[i] = fmt.Sprintf("sensor-%07d,Sensor %[1]d,site-%d,3", from+i, (from+i)%1000)
	}
	return listing(b, rows...)
}

func startHook(b *testing.B, store *storage.Store, inv *inventory.Inventory) *Hook {
	server, h := mqtt.New(&mqtt.Options{Logger: quiet}), new(Hook)
	require.NoError(b, server.AddHook(h, &Options{Server: server, Store: store, Presence: &Presence{ACL: new(neighbour)}, Inventory: inv}))
	b.Cleanup(func() { require.NoError(b, h.Stop()) })
	return h
}

func BenchmarkStartWithAMillionListed(b *testing.B) {
	inv := millionDevices(b, 0)
	for b.Loop() {
		startHook(b, nil, inv)
	}
}

// Each reload drops 100,000 devices and adds as many. Meanwhile a deadline comes up on
// the wheel every millisecond, and takes the mutex as a timeout does.
func BenchmarkReloadOfAMillionListed(b *testing.B) {
	versions := []*inventory.Inventory{millionDevices(b, 100_000), millionDevices(b, 0)}
	h := startHook(b, openStore(b), versions[1])

	var late []time.Duration
	var alarm timeline.Alarm
	var arm func()
	arm = func() {
		due := time.Now().Add(time.Millisecond)
		alarm.Set(h.line, time.Millisecond, func() {
			late = append(late, time.Since(due))
			arm()
		})
	}
	h.line.Lock()
	arm()
	h.line.Unlock()
	for i := 0; b.Loop(); i++ {
		require.NoError(b, h.SetInventory(versions[i%2]))
	}
	h.line.Lock()
	defer h.line.Unlock()
	alarm.Stop()
	slices.Sort(late)
	b.ReportMetric(late[len(late)*99/100].Seconds()*1e3, "p99-late-ms")
	b.ReportMetric(late[len(late)-1].Seconds()*1e3, "max-late-ms")
}
