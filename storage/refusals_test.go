package storage_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

func tallyOf(id, addr, first, last string, count int64) storage.Tally {
	return storage.Tally{ClientID: id, Username: "u", RemoteAddr: addr, FirstAt: at(first), LastAt: at(last), Count: count, Node: "a"}
}

func TestATallyKeepsItsRowAsItGrows(t *testing.T) {
	a := newAudit(t)
	run := a.start(storage.RunOptions{Node: "a"})
	r := storage.Refusal{Tally: tallyOf("x", "10.0.0.1:1", "1h", "1h", 1), Reason: storage.RefusedPassword, Detail: "wrong", Listener: "tcp"}
	d := storage.Denial{Tally: r.Tally, Topic: "t"}
	run.Refused(1, r)
	run.Denied(2, d)
	flush(t, run)
	for range 2 { // in one batch
		r.Count, r.LastAt, r.RemoteAddr, r.Detail = r.Count+1, at("2h"), "10.0.0.1:2", "still wrong"
		d.Tally, d.Topic = r.Tally, "other"
		run.Refused(1, r)
		run.Denied(2, d)
	}
	flush(t, run)
	r.ID, d.ID = 1, 1
	require.Equal(t, []storage.Refusal{r}, collect(t, a.Refusals(t.Context(), storage.RefusalQuery{})))
	require.Equal(t, []storage.Denial{d}, collect(t, a.Denials(t.Context(), storage.DenialQuery{ClientID: "x", Since: at("2h")})))
	require.Empty(t, collect(t, a.Denials(t.Context(), storage.DenialQuery{ClientID: "y"})))
}

func TestRefusalsAreSelected(t *testing.T) {
	a, odd := newAudit(t), "\x00\xff"+strings.Repeat("é", 30_000)
	run := a.start(storage.RunOptions{})
	run.Refused(1, storage.Refusal{Tally: tallyOf("x", "10.0.0.1:1", "1h", "2h", 1), Reason: storage.RefusedPassword})
	run.Refused(2, storage.Refusal{Tally: tallyOf("", "[::1]:1", "3h", "4h", 2), Reason: storage.RefusedTLS})
	run.Refused(3, storage.Refusal{Tally: tallyOf(odd, "10.0.0.1:2", "5h", "6h", 3), Reason: storage.RefusedClientID, Detail: odd})
	flush(t, run)
	for q, want := range map[storage.RefusalQuery][]int64{
		{}:                                  {3, 2, 1},
		{ClientID: "x"}:                     {1},
		{ClientID: odd}:                     {3},
		{Host: "10.0.0.1"}:                  {3, 1},
		{Host: "[::1]:9"}:                   {2},
		{Host: "[0:0::1]"}:                  {2},
		{Host: "::FFFF:10.0.0.1"}:           {3, 1},
		{Username: "v"}:                     nil,
		{Reason: storage.RefusedTLS}:        {2},
		{Since: at("4h")}:                   {3, 2},
		{Since: at("90m"), Until: at("3h")}: {1},
		{Page: storage.Page{Before: 3, Limit: 1}}: {2},
	} {
		var got []int64
		for _, r := range collect(t, a.Refusals(t.Context(), q)) {
			got = append(got, r.Count)
		}
		require.Equal(t, want, got, "%.100v", q)
	}
	for _, host := range []string{"nonsense", "10.0.0", "10.0.0.0/8", ":1883", odd} {
		require.ErrorIs(t, drainRows(a.Refusals(t.Context(), storage.RefusalQuery{Host: host})), storage.ErrBadQuery)
	}
}

func TestActionsAreSelected(t *testing.T) {
	a := newAudit(t)
	run := a.start(storage.RunOptions{Node: "a"})
	kick := storage.Action{Actor: "token:ops", RemoteAddr: "10.0.0.1:1", Kind: storage.ActionKick, TargetKind: storage.TargetClient, Target: "x", Detail: "d"}
	run.Acted(kick)
	run.Acted(storage.Action{Actor: "program", Kind: storage.ActionRevoke, TargetKind: storage.TargetLock, Target: "x"})
	flush(t, run)

	got := collect(t, a.Actions(t.Context(), storage.ActionQuery{ClientID: "x"}))
	require.Len(t, got, 1)
	require.WithinDuration(t, time.Now(), got[0].At, time.Minute)
	kick.ID, kick.At, kick.Node = 1, got[0].At, "a"
	require.Equal(t, kick, got[0])
	for q, want := range map[storage.ActionQuery]int{
		{Target: "x"}: 2, {Actor: "program"}: 1, {Kind: storage.ActionForget}: 0, {Since: kick.At}: 2, {Until: kick.At}: 0,
	} {
		require.Len(t, collect(t, a.Actions(t.Context(), q)), want, "%v", q)
	}
}

// recordOneOfEach writes a row of each table of this file, through a run of its own.
func recordOneOfEach(t *testing.T, a *audit) {
	run := a.start(storage.RunOptions{})
	tally := tallyOf("x", "10.0.0.1:1", "1h", "2h", 1)
	run.Refused(1, storage.Refusal{Tally: tally, Reason: storage.RefusedLimit})
	run.Denied(2, storage.Denial{Tally: tally})
	run.BrokeProtocol(storage.Session{ID: run.NextSessionID(), EndedAt: at("2h")}, "bad")
	run.Acted(storage.Action{Kind: storage.ActionKick})
	require.NoError(t, run.Stop(t.Context()))
}

func TestRefusalsAndActionsAreCopiedAndPruned(t *testing.T) {
	const counts = `SELECT count(*) FROM refusals UNION ALL SELECT count(*) FROM denied_publishes
		UNION ALL SELECT count(*) FROM protocol_errors UNION ALL SELECT count(*) FROM actions`
	from, to := openAudit(t, t.TempDir()+"/from.db"), newAudit(t)
	recordOneOfEach(t, from)
	must(storage.Copy(t.Context(), from.Store, to.Store, nil))
	require.Equal(t, "bad", must(to.ProtocolError(t.Context(), 1)))
	require.Empty(t, must(to.ProtocolError(t.Context(), 2)))

	recordOneOfEach(t, to) // with ids above those that were copied
	must(to.Prune(t.Context(), at("2h"), nil))
	require.Equal(t, "2, 2, 2, 2", to.values(counts))
	must(to.Prune(t.Context(), time.Now().Add(time.Minute), nil))
	require.Equal(t, "0, 0, 0, 0", to.values(counts))
}

func TestAnOlderFileHasNoRefusals(t *testing.T) {
	a := newFile(t)
	a.exec(`DROP TABLE refusals; DROP TABLE denied_publishes; DROP TABLE protocol_errors; DROP TABLE actions; PRAGMA user_version = 1`)
	require.Empty(t, collect(t, a.Refusals(t.Context(), storage.RefusalQuery{})))
	require.Empty(t, collect(t, a.Denials(t.Context(), storage.DenialQuery{})))
	require.Empty(t, collect(t, a.Actions(t.Context(), storage.ActionQuery{})))
	require.Empty(t, must(a.ProtocolError(t.Context(), 1)))
}
