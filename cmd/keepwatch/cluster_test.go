//go:build linux

package main

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/locktest"
	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin/api"
)

// A cluster is three broker processes and a PostgreSQL of their own.
type cluster struct {
	t        *testing.T
	postgres *pgtest.Server
	url      string
	a, b, c  *member
}

// A member is one node, across its runs. Its link is its way to the database.
type member struct {
	t    *testing.T
	name string
	link *pgtest.Link
	up   atomic.Pointer[server]
}

func startCluster(t *testing.T) *cluster {
	t.Parallel()
	c := &cluster{t: t, postgres: pgtest.Start(t)}
	c.url = c.postgres.NewDatabase(t)
	var together sync.WaitGroup
	for name, m := range map[string]**member{"a": &c.a, "b": &c.b, "c": &c.c} {
		*m = &member{t: t, name: name, link: pgtest.NewLink(t, c.url)}
		together.Go((*m).start)
	}
	together.Wait()
	return c
}

func (m *member) start() {
	s := startServer(m.t, m.link.URL, "--node", m.name)
	m.t.Cleanup(func() { assert.NotContains(m.t, s.stderr.String(), pgtest.Password) })
	m.up.Store(s)
}

func (m *member) kill() {
	require.EqualError(m.t, m.up.Swap(nil).stop(syscall.SIGKILL), "signal: killed")
}

func (m *member) signal(sig syscall.Signal) {
	require.NoError(m.t, m.up.Load().cmd.Process.Signal(sig))
}

func (m *member) join(id string, keepalive uint16) *mqtttest.Client {
	return m.up.Load().join(m.t, mqtttest.Hello{ID: id, Keepalive: keepalive})
}

func (m *member) client() api.Client { return clientOf(m.t, &m.up) }

// await waits until a query selects want, with commas between its rows.
func (c *cluster) await(query, want string) {
	c.t.Helper()
	require.EventuallyWithT(c.t, func(t *assert.CollectT) {
		conn, err := pgx.Connect(c.t.Context(), c.url)
		require.NoError(t, err)
		defer conn.Close(c.t.Context())
		rows, _ := conn.Query(c.t.Context(), query)
		got, err := pgx.CollectRows(rows, pgx.RowTo[string])
		require.NoError(t, err)
		assert.Equal(t, want, strings.Join(got, ", "))
	}, waitTimeout, 50*time.Millisecond)
}

// An onlooker subscribes to presence, and keeps each device's story.
type onlooker struct {
	*mqtttest.Client
	t     *testing.T
	seq   map[string]int64
	story map[string][]string
}

func (m *member) onlooker() *onlooker {
	o := &onlooker{m.join("", 0), m.t, map[string]int64{}, map[string][]string{}}
	require.NoError(m.t, o.Subscribe("$keepwatch/devices/#", 0))
	return o
}

// until reads presence until a device's last report is want.
func (o *onlooker) until(id, want string) {
	o.t.Helper()
	for len(o.story[id]) == 0 || o.story[id][len(o.story[id])-1] != want {
		pk, err := o.NextWithin(waitTimeout)
		require.NoError(o.t, err, "%s is never %s, but %q", id, want, o.story[id])
		var r struct {
			ID                  string `json:"client_id"`
			State, Reason, Node string
			Seq                 int64
		}
		require.NoError(o.t, json.Unmarshal(pk.Payload, &r))
		require.Greater(o.t, r.Seq, o.seq[r.ID])
		o.seq[r.ID] = r.Seq
		o.story[r.ID] = append(o.story[r.ID], strings.Join(strings.Fields(r.State+" "+r.Reason+" at "+r.Node), " "))
	}
}

const clusterSessions = `
	SELECT client_id || ' ' || node || ' ' || coalesce(end_reason, 'open')
	FROM session_leases AS s JOIN broker_runs AS r ON r.id = run_id WHERE NOT tool ORDER BY client_id, s.id`

func TestPresenceStaysTrueThroughAPauseAndAKill(t *testing.T) {
	c := startCluster(t)
	atA, atC := c.a.onlooker(), c.c.onlooker()
	stays, moves := c.a.join("stays", 0), c.a.join("moves", 0)
	c.b.join("doomed", 0)
	for _, o := range []*onlooker{atA, atC} {
		o.until("stays", "online at a")
		o.until("moves", "online at a")
		o.until("doomed", "online at b")
	}

	c.a.signal(syscall.SIGSTOP)
	c.b.kill()
	moves.Reset()
	// It first tries the paused broker again, whose kernel takes the CONNECT.
	inVain, err := net.Dial("tcp", c.a.up.Load().mqttAddr)
	require.NoError(t, err)
	defer inVain.Close()
	_, err = mqtttest.Start(inVain, mqtttest.Hello{ID: "moves"})
	require.NoError(t, err)
	time.Sleep(time.Second)
	c.c.join("moves", 0)
	atC.until("stays", "offline broker_crash at a")
	atC.until("doomed", "offline broker_crash at b")
	c.await(clusterSessions, "doomed b broker_crash, moves a broker_crash, moves c open, stays a broker_crash")

	c.a.signal(syscall.SIGCONT)
	c.b.start()
	for _, o := range []*onlooker{atA, atC, c.b.onlooker()} {
		o.until("doomed", "offline broker_crash at b")
		o.until("moves", "online at c")
		o.until("stays", "online at a")
		assert.NotContains(t, strings.Join(o.story["moves"], ", "), "offline")
	}
	require.NoError(t, inVain.SetDeadline(time.Now().Add(waitTimeout)))
	_, err = io.Copy(io.Discard, inVain)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	// Whether a first finds the reset or the news is a matter of chance.
	c.await(`SELECT replace(story, 'connection_lost', 'taken_over') FROM (`+clusterSessions+`) AS sessions (story)`,
		"doomed b broker_crash, moves a taken_over, moves c open, stays a open")
	require.NoError(t, stays.Ping())
	assert.Contains(t, output(t, "keepwatch", "incidents", "--db", c.url, "--format=csv"), "crash,b,")

	require.NoError(t, c.b.client().Kick(t.Context(), "stays"))
	atC.until("stays", "offline kicked at a")
}

func TestBrokersCarryOnWhileTheDatabaseIsAway(t *testing.T) {
	c := startCluster(t)
	atA, atC := c.a.onlooker(), c.c.onlooker()
	c.a.join("one", 0)
	c.b.join("two", 0)
	atC.until("one", "online at a")
	atC.until("two", "online at b")
	locks := c.a.client()
	wanted := lock.Request{Name: "door", Claimant: lock.Claimant{Owner: "holder"}, TTL: time.Hour, ID: "r"}
	var held lock.Grant
	take := func() bool { var err error; held, err = locks.Acquire(t.Context(), wanted); return err == nil }
	require.Eventually(t, take, waitTimeout, 50*time.Millisecond)
	token := held.Token

	c.postgres.Stop()
	c.a.join("silent", 4) // for longer than a broker may be
	atA.until("silent", "offline timeout at a")
	_, err := locks.Acquire(t.Context(), wanted)
	require.ErrorIs(t, err, lock.ErrUnavailable)

	c.postgres.Resume(t)
	atC.until("silent", "offline timeout at a")
	require.Eventually(t, take, waitTimeout, 50*time.Millisecond)
	assert.Equal(t, token, held.Token)
	c.await(clusterSessions, "one a open, silent a timeout, two b open")
	c.await(`SELECT client_id || ' ' || node FROM timeouts`, "silent a")
	c.b.join("last", 0)
	atC.until("last", "online at b")
	assert.Equal(t, []string{"online at a", "online at b"}, append(atC.story["one"], atC.story["two"]...))

	c.b.link.Cut()
	require.EqualError(t, c.b.up.Load().stop(syscall.SIGTERM), "exit status 1")
	assert.Regexp(t, `\nkeepwatch: \d+ audit records were not written`, c.b.up.Load().stderr.String())
}

func TestLocksKeepTheirPromisesAcrossBrokers(t *testing.T) {
	c := startCluster(t)
	var (
		history locktest.History
		workers sync.WaitGroup
	)
	ctx, cancel := context.WithCancel(t.Context())
	defer workers.Wait()
	defer cancel()
	for seed := range uint64(9) {
		client := []*member{c.a, c.b, c.c}[seed%3].client()
		workers.Go(func() { history.Work(ctx, client, seed, "a", "b", "c") })
	}
	progress := func() {
		t.Helper()
		enough := history.Count(locktest.Release, locktest.OK) + 15
		require.Eventually(t, func() bool { return history.Count(locktest.Release, locktest.OK) >= enough }, waitTimeout, time.Millisecond)
	}

	for _, m := range []*member{c.a, c.b, c.c} {
		for _, fault := range []struct{ begin, end func() }{
			{func() { m.signal(syscall.SIGSTOP) }, func() { m.signal(syscall.SIGCONT) }},
			{m.kill, m.start},
			{m.link.Cut, m.link.Mend},
		} {
			progress()
			fault.begin()
			progress() // through the other two
			fault.end()
		}
		c.postgres.Crash()
		c.postgres.Resume(t)
	}
	progress()
	cancel()
	workers.Wait()

	require.NoError(t, history.Check())
	assert.Positive(t, history.Count(locktest.Acquire, locktest.Held), "the workers must contend")
	c.await(`SELECT a.name FROM lock_history AS a JOIN lock_history AS b USING (name)
		WHERE a.token < b.token AND coalesce(a.ended_at, 'infinity') > b.granted_at`, "")
}
