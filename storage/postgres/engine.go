package postgres

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

var postgresDialect = stmt.Dialect{
	Like:       "ILIKE",
	ForUpdate:  " FOR UPDATE",
	SkipLocked: " SKIP LOCKED",
	TakeTurn:   `SELECT pg_advisory_xact_lock(CAST(CAST('broker_runs' AS regclass) AS bigint))`,
	BeginCopy:  `SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL lock_timeout = '10s'`,
	EndCopy: `SELECT
		setval(pg_get_serial_sequence('timeouts', 'id'), (SELECT coalesce(max(id), 0) + 1 FROM timeouts), false),
		setval(pg_get_serial_sequence('stalls', 'id'), (SELECT coalesce(max(id), 0) + 1 FROM stalls), false),
		setval('lock_tokens', (SELECT coalesce(max(token), 0) + 1 FROM lock_history), false);
		ANALYZE broker_runs, session_leases, timeouts, stalls, device_states, lock_history`,
	Empty:         "TRUNCATE ",
	SelectVersion: `SELECT version FROM keepwatch_schema`,
}

var traits = storage.Traits{Dialect: postgresDialect, Shared: true, Heartbeat: time.Second, MaxBatch: 5000, DevicesFirst: true}

func (*database) Traits() *storage.Traits { return &traits }

// Claim keeps nobody out: brokers take turns within transactions instead.
func (*database) Claim() (release func() error, err error) { return func() error { return nil }, nil }

func (d *database) DeadRuns(ctx context.Context) ([]int64, error) {
	return stmt.Collect(stmt.Select(ctx, d.reader, stmt.ScanOne[int64], `SELECT id FROM broker_runs WHERE settled_at IS NULL AND `+presumedOver))
}

func (d *database) NewMode(run storage.Host) storage.Mode {
	return &peers{db: d, run: run, known: map[int64]*peer{}, readTimeout: deadAfter}
}

func (p *peers) Register(ctx context.Context) error {
	namesakes, err := p.awaitNamesakes(ctx)
	if err != nil {
		return err
	}
	over := func(run brokerrun.Record) bool { return run.Stopped || slices.Contains(namesakes, run.ID) }
	var earlier []brokerrun.Record
	err = stmt.Update(ctx, p.db.writer, func(tx *sql.Tx) (err error) {
		earlier, err = p.run.AddRun(ctx, tx, over, freeRunID)
		return err
	})
	if err != nil {
		return err
	}
	p.id = p.run.ID()
	p.noteEarlier(earlier)
	// This is a second transaction, so that other starting brokers need not wait for it.
	return stmt.Update(ctx, p.db.writer, func(tx *sql.Tx) error { return p.run.CloseOutAtStart(ctx, tx, earlier, over) })
}

func (*peers) BeforeWrite(ctx context.Context) (context.Context, error) { return ctx, nil }

// WriteFailed shows that the run is alive although its batch is stuck, as behind a table's lock.
func (p *peers) WriteFailed(ctx context.Context) {
	_, _ = p.db.writer.ExecContext(ctx,
		`UPDATE broker_runs SET alive_at = clock_timestamp() WHERE id = $1 AND settled_at IS NULL AND stopped_at IS NULL`, p.id)
}

func (p *peers) WritesLost(batches int64) {
	p.rewound.Store(true)
	p.run.Log().Error("the database has lost committed writes, as in a failover; the audit has a gap", "batches", batches)
}
