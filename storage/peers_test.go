package storage_test

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// A node is a run on a shared audit, behind a link of its own, and what it has heard.
type node struct {
	*storage.Run
	link *pgtest.Link

	mu      sync.Mutex
	devices map[string]storage.KnownDevice
	notices []storage.Notice
}

func newShared(t *testing.T) *audit {
	firstPassOnly(t)
	t.Parallel()
	return openAudit(t, pgtest.URL(t))
}

func (a *audit) join(name string) *node {
	n := &node{link: pgtest.NewLink(a.t, a.path), devices: map[string]storage.KnownDevice{}}
	n.Run = openAudit(a.t, n.link.URL).start(storage.RunOptions{Node: name})
	n.Peers().Follow(func(changes storage.PeerChanges) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.notices = append(n.notices, changes.Notices...)
		for _, d := range changes.Devices {
			n.devices[d.ClientID] = d
		}
	})
	return n
}

func (n *node) heard() (map[string]storage.KnownDevice, []storage.Notice) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return maps.Clone(n.devices), n.notices
}

// await waits until the node has heard that a device is in a state.
func (n *node) await(t *testing.T, id string, state storage.State) storage.KnownDevice {
	t.Helper()
	eventually(t, func() bool { all, _ := n.heard(); return all[id].State == state }, "%s is never %s", id, state)
	all, _ := n.heard()
	return all[id]
}

func (n *node) connect(id string) storage.Session {
	s := newSession(n.Run, n.Now().UTC().Truncate(time.Millisecond))
	s.ClientID = id
	n.Began(s)
	n.report(s, storage.Online)
	return s
}

func (n *node) report(s storage.Session, state storage.State) {
	n.DeviceChanged(storage.Device{
		ClientID: s.ClientID, State: state, Reason: s.EndReason, Since: s.ConnectedAt, Seq: n.Now().UnixMicro(),
		SessionID: s.ID, Node: s.Node, RemoteAddr: s.RemoteAddr, LastSeenAt: s.LastSeenAt,
	})
}

// beats waits until the node has refreshed its row that many times more.
func (a *audit) beats(name string, n int) {
	query := "SELECT batches FROM broker_runs WHERE node = '" + name + "' ORDER BY id DESC LIMIT 1"
	for range n {
		before := a.value(query)
		eventually(a.t, func() bool { return a.value(query) != before })
	}
}

const sessionEnds = `SELECT client_id || ' ' || coalesce(end_reason, 'open') FROM session_leases ORDER BY id`

func TestBrokersStartTogetherUnderNamesOfTheirOwn(t *testing.T) {
	firstPassOnly(t)
	t.Parallel()
	url := pgtest.URL(t)
	var wg sync.WaitGroup
	for i := range 5 {
		wg.Go(func() { openAudit(t, url).start(storage.RunOptions{Node: fmt.Sprint("n", i)}) })
	}
	wg.Wait()
	a := openAudit(t, url)
	assert.Equal(t, "1, 2, 3, 4, 5", a.values(`SELECT id FROM broker_runs ORDER BY id`))

	_, err := a.StartRun(t.Context(), storage.RunOptions{Node: "n3"})
	require.ErrorIs(t, err, storage.ErrClaimed)
	assert.ErrorContains(t, err, `node "n3"`)

	for range 3 {
		wg.Go(func() {
			if run, err := a.StartRun(t.Context(), storage.RunOptions{Node: "twin"}); err == nil {
				t.Cleanup(func() { _ = run.Stop(cancelled()) })
			}
		})
	}
	wg.Wait()
	assert.Equal(t, "1", a.value(`SELECT count(*) FROM broker_runs WHERE node = 'twin'`))
}

func TestSessionIDsAreUniqueAndInOrderAcrossBrokers(t *testing.T) {
	a := newShared(t)
	one, other := a.join("one"), a.join("other")
	seen := map[int64]bool{}
	for range 100_000 { // far more than a second has room for
		seen[one.NextSessionID()], seen[other.NextSessionID()] = true, true
	}
	assert.Len(t, seen, 200_000)

	for range 500_000 {
		one.NextSessionID()
	}
	ahead := one.connect("gw")
	other.await(t, "gw", storage.Online)
	assert.Greater(t, other.NextSessionID(), ahead.ID)
	assert.Less(t, ahead.ID, int64(1)<<53)
}

func TestTheLatestSessionHasTheLastWord(t *testing.T) {
	a := newShared(t)
	old, next, bystander := a.join("old"), a.join("next"), a.join("bystander")
	left := old.connect("gw")
	first := next.await(t, "gw", storage.Online)
	moved := next.connect("gw")
	flush(t, next.Run)

	old.report(ended(left, time.Second, storage.EndTimeout), storage.Offline)
	old.DeviceForgotten("gw", left.ID, 0)
	old.connect("marker")
	bystander.await(t, "marker", storage.Online)

	d := must(a.Device(t.Context(), "gw"))
	assert.Equal(t, []any{storage.Online, "next", moved.ID}, []any{d.State, d.Node, d.SessionID})
	assert.Greater(t, d.Seq, first.Seq)
	heard, notices := bystander.heard()
	assert.Equal(t, moved.ID, heard["gw"].SessionID)
	assert.Equal(t, []storage.Notice{{Kind: storage.NoticeForget, ClientID: "gw", SessionID: left.ID}}, notices)
}

func TestACutOffBrokerIsClosedOutAndThenPutsTheRecordRight(t *testing.T) {
	a := newShared(t)
	lost, peer := a.join("lost"), a.join("peer")
	a.join("another") // which races to close it out
	lost.connect("stays")
	leaves, sleeper := lost.connect("leaves"), ended(lost.connect("sleeps"), 0, storage.EndDisconnect)
	lost.Ended(sleeper)
	lost.report(sleeper, storage.Sleeping)
	assert.False(t, peer.await(t, "sleeps", storage.Sleeping).Ours)

	lost.link.Cut()
	cut(lost.Run, leaves)
	lost.connect("arrives")
	d := peer.await(t, "stays", storage.Offline)
	assert.Equal(t, []any{storage.EndBrokerCrash, "lost"}, []any{d.Reason, d.Node})
	assert.Equal(t, "stays broker_crash, leaves broker_crash, sleeps disconnect", a.values(sessionEnds))
	assert.NotEqual(t, "1", a.value(`SELECT run_id FROM device_states WHERE client_id = 'sleeps'`), "a peer waits for it to wake")
	assert.False(t, lost.Peers().InStep())
	assert.Equal(t, "Broker lost crashed with 2 devices connected, and is not running; 0 came back.",
		must(a.Incidents(t.Context(), analysis.IncidentQuery{}))[0].Summary())

	lost.link.Mend()
	flush(t, lost.Run)
	assert.Equal(t, "stays open, leaves timeout, sleeps disconnect, arrives open", a.values(sessionEnds))
	assert.Equal(t, "lost", a.values(`SELECT node FROM timeouts`))
	assert.Empty(t, must(a.Incidents(t.Context(), analysis.IncidentQuery{})))
	lost.await(t, "stays", storage.Offline) // which is its cue to say otherwise
}

func TestAnOutageOfTheDatabaseLosesNothingAndKillsNobody(t *testing.T) {
	firstPassOnly(t)
	t.Parallel()
	server := pgtest.Start(t)
	a := openAudit(t, server.NewDatabase(t))
	early, late := a.join("early"), a.join("late")
	early.connect("a")
	late.connect("b")
	early.await(t, "b", storage.Online)
	late.await(t, "a", storage.Online)

	const each = 300
	for i := range each {
		switch i {
		case each / 4:
			server.Crash()
		case each / 2:
			late.link.Cut()
			time.Sleep(5 * time.Second) // longer than a peer may be silent
			var failure string
			eventually(t, func() bool {
				failure = fmt.Sprint(early.Health().Err)
				return strings.Contains(failure, "cannot connect")
			})
			assert.NotContains(t, failure, pgtest.Password)
			server.Resume(t)
		case each * 3 / 4:
			late.link.Mend()
		}
		cut(early.Run, begin(early.Run, epoch))
		cut(late.Run, begin(late.Run, epoch))
		time.Sleep(5 * time.Millisecond)
	}
	flush(t, early.Run)
	flush(t, late.Run)

	assert.Equal(t, fmt.Sprint(2*each, " ", 2*each), a.value(`SELECT count(*) || ' ' || count(DISTINCT session_id) FROM timeouts`))
	assert.Len(t, a.sessions(storage.SessionQuery{OpenOnly: true}), 2)
	assert.Equal(t, "online, online", a.values(`SELECT state FROM devices`))
}

func TestABrokerThatWaitsForATableIsNotDead(t *testing.T) {
	a := newShared(t)
	stuck, idle := a.join("stuck"), a.join("idle")
	stuck.connect("gw")
	idle.await(t, "gw", storage.Online)

	tx := must(a.sql.Begin())
	must(tx.Exec(`LOCK stalls IN SHARE MODE`))
	stuck.Stalled(storage.Stall{EndedAt: epoch})
	a.beats("idle", 8)
	assert.Equal(t, "gw open", a.values(sessionEnds))
	require.NoError(t, tx.Commit())
	flush(t, stuck.Run)
}

func TestABrokerThatFrozeInTheMiddleOfAStatementIsClosedOut(t *testing.T) {
	a := newShared(t)
	frozen, peer := a.join("frozen"), a.join("peer")
	frozen.connect("gw")
	peer.await(t, "gw", storage.Online)
	frozen.link.Cut()

	// This locks its row, and never sends the message that would end the statement.
	conn := must(pgconn.Connect(t.Context(), a.path+"&application_name=keepwatch"))
	defer conn.Close(cancelled())
	unfinished := conn.StartPipeline(context.WithoutCancel(t.Context()))
	unfinished.SendQueryParams(`UPDATE broker_runs SET news = news WHERE node = 'frozen'`, nil, nil, nil, nil)
	unfinished.SendFlushRequest()
	require.NoError(t, unfinished.Flush())
	must(must(unfinished.GetResults()).(*pgconn.ResultReader).Close())

	assert.Equal(t, storage.EndBrokerCrash, peer.await(t, "gw", storage.Offline).Reason)
	assert.Error(t, unfinished.Close())
}

func TestAStoppedBrokersSleepersAreAdoptedOnce(t *testing.T) {
	a := newShared(t)
	leaver, successor := a.join("leaver"), a.join("successor")
	leaver.report(ended(leaver.connect("gw"), 0, storage.EndDisconnect), storage.Sleeping)
	before := successor.await(t, "gw", storage.Sleeping)
	require.NoError(t, leaver.Stop(t.Context()))

	eventually(t, func() bool { heard, _ := successor.heard(); return heard["gw"].Ours })
	assert.Equal(t, before.Device, successor.await(t, "gw", storage.Sleeping).Device)
	newcomer := a.join("newcomer")
	assert.False(t, collect(t, newcomer.KnownDevices(t.Context()))[0].Ours)
	assert.Zero(t, newcomer.Handover().Down, "some broker has been running all along")
}

func TestAnIdleBrokerWritesOnlyItsOwnRow(t *testing.T) {
	a := newShared(t)
	n := a.join("idle")
	s := n.connect("gw")
	flush(t, n.Run)
	const versions = `SELECT xmin FROM session_leases UNION ALL SELECT xmin FROM device_states`
	before := a.values(versions)
	a.beats("idle", 2)
	assert.Equal(t, before, a.values(versions))

	// Its last-seen time is what follows from its still being connected.
	a.exec(`UPDATE session_leases SET last_seen_at = '2000-01-01'`)
	earliest := must(a.Broker(t.Context())).AliveAt
	why := must(a.Why(t.Context(), "gw"))
	assert.WithinRange(t, why.Device.LastSeenAt.Add(s.Timeout), earliest, why.Broker.AliveAt)
	why.Lagging = true
	assert.Regexp(t, `It was last heard from 10.0.4.7 at .* or later: pings are not recorded. It is on broker idle.`,
		strings.Join(why.Sentences(time.UTC), " "))
}

func TestFollowingMissesNoTimeoutOfAnyBroker(t *testing.T) {
	a := newShared(t)
	const brokers, each = 3, 1500
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, n := range [brokers]*node{a.join("a"), a.join("b"), a.join("c")} {
		wg.Go(func() {
			for j := range each {
				if cut(n.Run, begin(n.Run, epoch)); j%100 == 0 {
					time.Sleep(30 * time.Millisecond)
				}
			}
		})
	}
	var last int64
	var seen int
	eventually(t, func() bool {
		for _, timeout := range collect(t, a.TimeoutsAfter(t.Context(), last, storage.TimeoutQuery{})) {
			last, seen = timeout.ID, seen+1
		}
		return seen == brokers*each
	})
}

func TestOneBrokersDowntimeIsNotTheFleets(t *testing.T) {
	a := newShared(t)
	a.exec(`INSERT INTO broker_runs (id, node, started_at, alive_at, stopped_at, settled_at) VALUES
		(1, 'a', '2000-01-01 00:00', '2000-01-01 02:00', NULL, now()),
		(2, 'b', '2000-01-01 00:30', '2000-01-01 05:00', '2000-01-01 05:00', now()),
		(3, 'a', '2000-01-01 03:00', '2000-01-01 06:00', '2000-01-01 06:00', now()),
		(4, 'c', '2000-01-01 07:00', '2000-01-01 09:00', '2000-01-01 09:00', now());
		INSERT INTO stalls (run_id, ended_at, duration_ms) VALUES (2, '2000-01-01 04:00', 60000), (4, '2000-01-01 08:00', 60000)`)
	summaries := func(since, until string) (all []string) {
		for _, inc := range must(a.Incidents(t.Context(), analysis.IncidentQuery{Window: between(since, until)})) {
			all = append(all, inc.Summary())
		}
		return all
	}
	assert.Equal(t, []string{
		"The broker stalled for 60 s, and 0 devices went silent.",
		"Broker a was stopped with 0 devices connected, and is not running.",
		"Broker b was stopped with 0 devices connected, and is not running.",
		"Broker b stalled for 60 s, and 0 devices went silent.",
		"Broker a crashed and was down for 60 min, with 0 devices connected.",
	}, summaries("0", "8h30m"))
	assert.Empty(t, summaries("8h10m", "8h30m"), "a retired broker is not an incident for ever")
	assert.Equal(t, span("61m"), must(a.FleetUptime(t.Context(), analysis.FleetQuery{Window: between("0", "8h30m")})).BrokerDown)
}
