package storage_test

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/storage"
)

func (a *audit) setOnWriter(pragma string) {
	_, err := a.Database().Writer().Exec("PRAGMA " + pragma)
	require.NoError(a.t, err)
}

// lockForWriting holds the write lock from another connection.
func lockForWriting(a *audit) (restore func()) {
	a.setOnWriter("busy_timeout = 0") // SQLite would wait in real time
	tx, err := a.sql.Begin()
	require.NoError(a.t, err)
	return func() { require.NoError(a.t, tx.Rollback()) }
}

// fillDisk stops the database from growing.
func fillDisk(a *audit) (restore func()) {
	a.setOnWriter("max_page_count = 1")
	return func() { a.setOnWriter("max_page_count = 1000000") }
}

func TestRecordsOutlastAnOutage(t *testing.T) {
	for cause, breakWrites := range map[string]func(*audit) func(){
		"database is locked":       lockForWriting,
		"database or disk is full": fillDisk,
	} {
		t.Run(cause, func(t *testing.T) {
			fakeclock.Test(t, func(t *testing.T) {
				a := newFile(t)
				var log bytes.Buffer
				run := a.start(storage.RunOptions{Logger: slog.New(slog.NewTextHandler(&log, nil))})
				synctest.Wait()

				restore := breakWrites(a)
				for range 30 {
					for range 50 {
						cut(run, begin(run, time.Now()))
					}
					pass(time.Second)
				}
				h := run.Health()
				assert.ErrorContains(t, h.Err, cause)
				assert.ErrorContains(t, h.Err, a.path)
				assert.Equal(t, storage.Health{Queued: 4500, Lag: 30 * time.Second, Err: h.Err}, h)

				restore()
				pass(promised)
				assert.Zero(t, run.Health())
				assert.Equal(t, "1500", a.value(`SELECT count(*) FROM timeouts`))
				assert.Equal(t, "1500", a.value(`SELECT count(*) FROM timeouts WHERE id = session_id`))
				assert.Equal(t, "1500", a.value(`SELECT count(*) FROM session_leases WHERE end_reason = 'timeout'`))
				assert.Equal(t, 1, strings.Count(log.String(), "cannot write the audit"))
				assert.Equal(t, 1, strings.Count(log.String(), "writing the audit again"))
			})
		})
	}
}

func TestLossPastTheBoundIsCounted(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		var log bytes.Buffer
		run := a.start(storage.RunOptions{QueueSize: 10, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		early := begin(run, epoch)
		pass(promised)

		restore := lockForWriting(a)
		var late storage.Session
		for range 20 {
			late = begin(run, epoch)
			pass(time.Second)
		}
		cut(run, early)
		assert.Equal(t, int64(12), run.Health().Lost)
		assert.Equal(t, 1, strings.Count(log.String(), "records were lost"))

		restore()
		pass(promised)
		assert.Equal(t, "12", a.value(`SELECT lost_records FROM broker_runs`))
		late = ended(late, time.Minute, storage.EndDisconnect)
		run.Ended(late)
		require.NoError(t, run.Stop(t.Context()))

		assert.Contains(t, log.String(), "lost=12")
		assert.Equal(t, []storage.Session{late}, a.sessions(storage.SessionQuery{ClientID: late.ClientID}),
			"a session whose beginning was lost")
		assert.Equal(t, []storage.Session{ended(early, time.Since(epoch), storage.EndShutdown)},
			a.sessions(storage.SessionQuery{ClientID: early.ClientID}), "a session whose end was lost")
		assert.Empty(t, a.timeouts(storage.TimeoutQuery{}), "a timeout is lost with its session's end")
	})
}

func TestHugeNamesCannotExhaustMemory(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		run := a.start(storage.RunOptions{})
		huge := strings.Repeat("x", 65535)
		for id := range int64(2000) { // no time passes, so nothing is written
			run.Began(storage.Session{ID: id, ClientID: huge, Username: huge})
		}
		assert.Positive(t, run.Health().Lost)
	})
}

func TestRenewalsDoNotCrowdOutEvents(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		const fleet = 3000 // more renewals than one batch takes
		a := newFile(t)
		run := a.start(storage.RunOptions{QueueSize: fleet + 1})
		synctest.Wait()
		restore := lockForWriting(a)
		var sessions []storage.Session
		for range fleet {
			sessions = append(sessions, begin(run, epoch))
		}
		for range 3 {
			pass(time.Second)
			for _, s := range sessions {
				s.LastSeenAt = time.Now()
				run.Renewed(s)
			}
		}
		run.Stalled(storage.Stall{EndedAt: epoch})
		assert.Equal(t, 2*fleet+1, run.Health().Queued)

		restore()
		require.NoError(t, run.Stop(t.Context()))
		assert.Zero(t, run.Health())
		assert.Equal(t, "3000", a.value(`SELECT count(*) FROM session_leases WHERE last_seen_at = '2000-01-01 00:00:03.000'`))
	})
}

func TestStopSaysWhatItCouldNotWrite(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		run := a.start(storage.RunOptions{})
		synctest.Wait()
		defer lockForWriting(a)()
		cut(run, begin(run, epoch))

		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		err := run.Stop(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "3 audit records were not written")
		assert.ErrorContains(t, err, "database is locked")
	})
}

func TestOpenReaderDoesNotBlockWrites(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		run := a.start(storage.RunOptions{})
		begin(run, epoch)
		begin(run, epoch)
		pass(promised)

		for _, err := range a.Sessions(t.Context(), storage.SessionQuery{}) {
			require.NoError(t, err)
			begin(run, epoch)
			pass(promised)
			assert.Zero(t, run.Health())
		}
		assert.Len(t, a.sessions(storage.SessionQuery{}), 4)
	})
}

func TestCommitThatFailsButTookEffectCountsOnce(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		conn, err := a.sql.Driver().Open(a.path)
		require.NoError(t, err)
		liar := &lyingConn{Conn: conn}
		writer := sql.OpenDB(liar)
		writer.SetMaxOpenConns(1)
		t.Cleanup(func() { require.NoError(t, writer.Close()) })
		a.Store = a.WithWriter(writer)
		run := a.start(storage.RunOptions{})
		synctest.Wait()

		liar.lies = 2
		cut(run, begin(run, epoch))
		run.Stalled(storage.Stall{EndedAt: epoch})
		require.NoError(t, run.Stop(t.Context()))

		assert.Zero(t, liar.lies)
		assert.Len(t, a.timeouts(storage.TimeoutQuery{}), 1)
		assert.Equal(t, "1", a.value(`SELECT count(*) FROM stalls`))
	})
}

// A lyingConn is its own connector and transaction. It commits, and then for a
// number of times says that it failed to.
type lyingConn struct {
	driver.Conn
	driver.Tx
	lies int
}

func (c *lyingConn) Connect(context.Context) (driver.Conn, error) { return c, nil }
func (c *lyingConn) Driver() driver.Driver                        { return nil }

func (c *lyingConn) BeginTx(ctx context.Context, opts driver.TxOptions) (_ driver.Tx, err error) {
	c.Tx, err = c.Conn.(driver.ConnBeginTx).BeginTx(ctx, opts)
	return c, err
}

func (c *lyingConn) Commit() error {
	if err := c.Tx.Commit(); err != nil || c.lies == 0 {
		return err
	}
	c.lies--
	return errors.New("the reply to COMMIT was lost")
}
