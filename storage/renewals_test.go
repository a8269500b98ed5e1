package storage_test

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/internal/testing/testtool"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// hear records that a packet came at a time after the epoch.
func hear(run *storage.Run, s *storage.Session, packet string, after time.Duration) {
	s.LastSeenAt, s.LastPacket, s.LongestGap = epoch.Add(after), packet, after
	run.Renewed(*s)
}

const (
	selectHeard = `SELECT last_seen_at || '|' || expires_at || '|' || last_packet || '|' || longest_gap_ms FROM session_leases`
	heardOnce   = "2000-01-01 00:00:59.999|2000-01-01 00:01:14.999|PINGREQ|59999"
)

// heardFile returns an audit whose one session is open, and has been heard as heardOnce says.
func heardFile(t *testing.T) (*audit, *storage.Run) {
	a := newFile(t)
	run := a.start(storage.RunOptions{})
	s := begin(run, epoch)
	hear(run, &s, "PINGREQ", 59999*time.Millisecond)
	flush(t, run)
	return a, run
}

func TestBeingHeardLeavesTheSessionsRowAlone(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		a.noteSessionUpdates()
		run := a.start(storage.RunOptions{})
		s := begin(run, epoch)
		check := func(updates int) {
			t.Helper()
			pass(promised)
			assert.Equal(t, []storage.Session{s}, a.sessions(storage.SessionQuery{}))
			assert.Equal(t, fmt.Sprint(updates), a.value(`SELECT count(*) FROM updates`))
		}
		for i, packet := range []string{"PINGREQ", "PUBLISH", "SUBSCRIBE", "", "0"} {
			hear(run, &s, packet, time.Duration(i)*1001*time.Millisecond)
			check(0)
		}
		for i, change := range []func(){
			func() { s.Timeout = 0 },
			func() { s.Timeout = time.Hour },
			func() { s.Keepalive = time.Minute },
			func() { s.Sleep = time.Hour },
			func() { s.Group = "north" },
			func() { s.ExpectsData = true },
			func() { s.NonDevice = true },
			func() { s.ConnectedAt = epoch.Add(-time.Hour) },
		} {
			change()
			hear(run, &s, "PINGREQ", time.Duration(i)*time.Minute)
			check(i + 1)
		}
	})
}

func TestRenewalsOfEndedSessionsAreSwept(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		run := a.start(storage.RunOptions{})
		gone, stays := begin(run, epoch), begin(run, epoch)
		hear(run, &gone, "PINGREQ", time.Second)
		pass(promised)
		gone.LastSeenAt, gone.LastPacket = epoch.Add(time.Minute), "DISCONNECT"
		gone = ended(gone, time.Minute, storage.EndDisconnect)
		run.Ended(gone)
		pass(promised)
		assert.Equal(t, []storage.Session{stays, gone}, a.sessions(storage.SessionQuery{}))

		hear(run, &stays, "PINGREQ", time.Minute)
		pass(promised)
		assert.Equal(t, "2", a.values(`SELECT session_id FROM session_renewals`))
		require.NoError(t, run.Stop(t.Context()))
		assert.Empty(t, a.values(`SELECT session_id FROM session_renewals`))
	})
}

func TestWhatWasHeardOutlivesItsRun(t *testing.T) {
	a, run := heardFile(t)
	backup := filepath.Join(t.TempDir(), "backup.db")
	require.NoError(t, sqlite.Backup(t.Context(), a.path, backup))
	snapshot, copied := newFile(t), newFile(t)
	must(storage.Snapshot(t.Context(), a.Store, snapshot.Store, nil))
	require.Error(t, run.Stop(cancelled()))
	copied.exec(`INSERT INTO session_renewals VALUES (1, 0, 0, 0)`) // of an earlier copy
	must(storage.Copy(t.Context(), a.Store, copied.Store, nil))
	a.start(storage.RunOptions{})

	for reason, audits := range map[string][]*audit{"restore": {openAudit(t, backup), snapshot}, "open": {copied}, "broker_crash": {a}} {
		for _, a := range audits {
			assert.Equal(t, reason, a.value(`SELECT coalesce(end_reason, 'open') FROM session_leases`))
			assert.Equal(t, heardOnce, a.value(selectHeard), reason)
			assert.Empty(t, a.values(`SELECT session_id FROM session_renewals`), reason)
		}
	}
}

func TestSessionsCanBeChangedByHand(t *testing.T) {
	a, _ := heardFile(t)
	const insert = ` INTO session_leases (id, run_id, client_id, username, remote_addr, listener, protocol, keepalive_s,
		connected_at, last_seen_at) VALUES ($1, 1, 'mine', '', '', '', '5', 0, '2001-01-01', '2001-01-01')`
	a.exec(`INSERT OR IGNORE`+insert, 1)
	a.exec(`UPDATE session_leases SET username = 'ann'`)
	assert.Equal(t, heardOnce, a.value(selectHeard+` WHERE username = 'ann'`))

	a.exec(`INSERT INTO session_renewals VALUES (1, 0, 0, 0)`)
	a.exec(`UPDATE session_leases SET last_seen_at = '2002-01-01'`)
	a.exec(`INSERT`+insert, nil)
	assert.Equal(t, "2002-01-01, 2001-01-01", a.values(`SELECT last_seen_at FROM session_leases ORDER BY id`))

	a.exec(`DELETE FROM session_leases WHERE client_id <> 'mine'`)
	assert.JSONEq(t, `[2, "", 0, 0, 0, 0]`,
		a.value(`SELECT json_array(id, last_packet, longest_gap_ms, sleep_ms, tool, expects_data) FROM session_leases`))
}

func TestTheViewHasTheColumnsOfItsTable(t *testing.T) {
	a := newFile(t)
	assert.Equal(t, a.values(`SELECT name FROM pragma_table_info('session_records')`), a.values(`SELECT name FROM pragma_table_info('session_leases')`))
}

func TestTheShellReadsAndDumpsWhatWasHeard(t *testing.T) {
	a, _ := heardFile(t)
	shell := func(path, input string) string {
		cmd := exec.CommandContext(t.Context(), testtool.Need(t, "sqlite3", "sqlite3"), "-bail", path)
		cmd.Stdin = strings.NewReader(input)
		return string(must(cmd.Output()))
	}
	assert.Equal(t, heardOnce+"\n", shell(a.path, selectHeard))
	assert.Equal(t, heardOnce+"\n", shell(":memory:", shell(a.path, ".dump")+selectHeard))
}

func TestMigrationKeepsWhatUsersAddedToSessions(t *testing.T) {
	firstPassOnly(t)
	path := filepath.Join(t.TempDir(), "audit.db")
	db := must(sql.Open("sqlite3", path))
	must(db.Exec(string(must(os.ReadFile("sqlite/migrations/001_audit.sql"))) + `
		PRAGMA application_id = 0x6b707774; PRAGMA user_version = 1;
		CREATE VIEW mine AS SELECT last_seen_at FROM session_leases;
		CREATE INDEX by_user ON session_leases (username);
		CREATE TABLE begun (client_id);
		CREATE TRIGGER note AFTER INSERT ON session_leases BEGIN
			INSERT INTO begun SELECT client_id FROM session_leases WHERE id = new.id; END`))
	require.NoError(t, db.Close())

	a := openAudit(t, path)
	run := a.start(storage.RunOptions{})
	s := begin(run, epoch)
	hear(run, &s, "PINGREQ", time.Minute)
	flush(t, run)
	assert.Equal(t, "2000-01-01 00:01:00.000", a.value(`SELECT * FROM mine`))
	assert.Equal(t, "gw-1", a.values(`SELECT * FROM begun`))
	assert.Equal(t, "session_records", a.value(`SELECT tbl_name FROM sqlite_schema WHERE name = 'by_user'`))
}
