package outbox

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/postgres"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// openFile returns an audit, and a function that runs SQL on it.
func openFile(t testing.TB) (*storage.Store, func(string)) {
	path := filepath.Join(t.TempDir(), "audit.db")
	store, err := sqlite.Open(path)
	require.NoError(t, err)
	db, err := sql.Open("sqlite3", path)
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = db.Close(), store.Close() })
	return store, func(statement string) {
		_, err := db.Exec(statement)
		require.NoError(t, err)
	}
}

func openShared(t *testing.T, url string) *storage.Store {
	store, err := postgres.Open(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func TestAlertIsRecordedBeforeItIsSent(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		store, _ := openFile(t)
		r := working()
		r.answer = func(context.Context, storage.Alert) error {
			assert.Equal(t, []string{"a firing pending"}, recorded(t, store))
			return nil
		}
		o, _ := leading(t, startRun(t, store, "n"), r)
		o.Fire(about("a"))
		pass(0)
		assert.Equal(t, []string{"a firing"}, r.got())
		pass(time.Second)
		assert.Equal(t, []string{"a firing delivered"}, recorded(t, store))
	})
}

func TestNextRunCarriesOnAtOnce(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		store, _ := openFile(t)
		run, gone := startRun(t, store, "n"), away()
		gone.name = "gone"
		o, _ := leading(t, run, away(), gone)
		o.Resolve(o.Fire(about("a")))
		b := o.Fire(about("b"))
		b.Devices = []string{"b", "c"}
		o.Update(b)
		pass(time.Minute)
		o.Close()
		crash(run)

		r := working()
		o, open := leading(t, startRun(t, store, "n"), r)
		pass(0)
		assert.Equal(t, []string{"a firing", "a resolved", "b firing"}, r.got())
		require.Len(t, open, 1)
		assert.Equal(t, []any{b.ID, b.Key, b.Devices}, []any{open[0].ID, open[0].Key, open[0].Devices})

		o.Resolve(open[0])
		o.Close()
		assert.Equal(t, []string{
			"b firing dropped", "b firing delivered", "b resolved delivered",
			"a firing dropped", "a resolved dropped", "a firing delivered", "a resolved delivered",
		}, recorded(t, store))
	})
}

func TestAlertsGoOutWhileTheAuditFails(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		store, exec := openFile(t)
		r := working()
		o, _ := leading(t, startRun(t, store, "n"), r)
		exec(`CREATE TRIGGER full BEFORE INSERT ON alerts BEGIN SELECT RAISE(ABORT, 'disk full'); END`)
		o.Resolve(o.Fire(about("a")))
		pass(saveWait)
		assert.Equal(t, []string{"a firing", "a resolved"}, r.got())
		assert.Equal(t, 1, o.Health().Unrecorded)

		exec(`DROP TRIGGER full`)
		pass(2 * auditRetry)
		assert.Equal(t, []string{"a firing delivered", "a resolved delivered"}, recorded(t, store))
		assert.Empty(t, o.alerts)
	})
}

func TestNothingIsQueriedWhileNothingChanges(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		store, exec := openFile(t)
		o, _ := leading(t, startRun(t, store, "n"), &forgetful{fake: working()})
		o.Fire(about("a"))
		pass(time.Second)
		exec(`DROP TABLE alert_sender`) // which every write begins with
		pass(3 * time.Minute)
		assert.NoError(t, o.recorder.err)
	})
}

func TestPeerTakesOverFromASenderThatIsCutOff(t *testing.T) {
	t.Parallel()
	direct := pgtest.URL(t)
	link := pgtest.NewLink(t, direct)

	first, second, store := away(), working(), openShared(t, direct)
	a := newOutbox(t, startRun(t, openShared(t, link.URL), "a"), first)
	term, _, err := a.Lead(t.Context())
	require.NoError(t, err)
	b := newOutbox(t, startRun(t, store, "b"), second)
	tookOver := make(chan []storage.Alert, 1)
	go func() {
		_, open, _ := b.Lead(t.Context())
		tookOver <- open
	}()
	pending := a.Fire(about("pending"))
	await(t, func() []string { return recorded(t, store) }, "pending firing pending")
	assert.False(t, b.Health().Sender)

	link.Cut()
	open := <-tookOver
	require.Len(t, open, 1)
	assert.Equal(t, pending.ID, open[0].ID)
	await(t, second.got, "pending firing")
	b.Resolve(open[0])

	first.comeBack()
	a.Fire(about("unrecorded"))
	await(t, first.got, "pending firing", "unrecorded firing")
	link.Mend()
	<-term.Done()
	await(t, first.got, "pending firing", "unrecorded firing", "unrecorded resolved")
	await(t, func() []string { return recorded(t, store) },
		"unrecorded firing delivered", "unrecorded resolved delivered", "pending firing delivered", "pending resolved delivered")
	assert.False(t, a.Health().Sender)
}

// BenchmarkFireToReceiver is the time from Fire until a receiver has the alert, which
// includes its commit.
func BenchmarkFireToReceiver(b *testing.B) {
	store, _ := openFile(b)
	arrived := make(chan struct{})
	r := working()
	r.answer = func(context.Context, storage.Alert) error { arrived <- struct{}{}; return nil }
	o, _ := leading(b, startRun(b, store, "n"), r)
	for b.Loop() {
		o.Fire(about("a"))
		<-arrived
	}
}
