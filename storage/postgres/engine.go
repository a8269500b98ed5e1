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
	Match:         stmt.Regexp,
	ForUpdate:     " FOR UPDATE",
	SkipLocked:    " SKIP LOCKED",
	TakeTurn:      `SELECT pg_advisory_xact_lock(CAST(CAST('broker_runs' AS regclass) AS bigint))`,
	BeginCopy:     `SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL lock_timeout = '10s'`,
	EndCopy:       endCopy,
	Empty:         "TRUNCATE ",
	SelectVersion: `SELECT version FROM keepwatch_schema`,
	SelectTable:   `SELECT to_regclass($1) IS NOT NULL`,
	TimeType:      "timestamptz(3)",
}

// endCopy makes the ids of every table, and the fencing tokens, go on from the highest
// that was copied.
const endCopy = `
	DO $$ DECLARE t regclass; col name; BEGIN
		FOR t IN SELECT oid FROM pg_class WHERE relkind = 'r'
			AND oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock') -- it was emptied
		LOOP
			FOR col IN SELECT attname FROM pg_attribute WHERE attrelid = t AND attidentity <> '' LOOP
				EXECUTE format('SELECT setval(%L, coalesce(max(%I), 0) + 1, false) FROM %s', pg_get_serial_sequence(t::text, col), col, t);
			END LOOP;
			EXECUTE format('ANALYZE %s', t);
		END LOOP;
	END $$;
	SELECT setval('lock_tokens', (SELECT coalesce(max(token), 0) + 1 FROM lock_history), false)`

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
