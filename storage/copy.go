package storage

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/migration"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// ErrCopied is returned by [Copy] when there is nothing to do: the destination has
// all of the source, and brokers have carried on from there.
var ErrCopied = errors.New("already copied")

// Copy moves an audit to another database, of either engine, so that brokers can
// carry on there with the same history, devices, locks and fencing tokens. It
// refuses while a broker runs on from, since that could grant further tokens.
//
// Otherwise it is [Snapshot].
func Copy(ctx context.Context, from, to *Store, progress func(rows int64)) (rows int64, err error) {
	return copyAudit(ctx, from, to, progress, func() error { return from.requireIdle(ctx, "source") })
}

func (s *Store) requireIdle(ctx context.Context, role string) error {
	b, err := s.Broker(ctx)
	if b.Running {
		return fmt.Errorf("the %s is %w (node %q); stop it first", role, ErrClaimed, b.Node)
	}
	return err
}

// Snapshot makes to a copy of from as it is at one moment, and returns how many
// rows that took. It calls progress, unless nil, as they add up. In the copy, the
// sessions of the brokers that are running end as [EndRestore].
//
// It is one transaction, so a failure leaves nothing behind. It replaces an earlier
// copy of the same audit, and refuses a database that holds anything else.
func Snapshot(ctx context.Context, from, to *Store, progress func(rows int64)) (rows int64, err error) {
	return copyAudit(ctx, from, to, progress, func() error { return nil })
}

func copyAudit(ctx context.Context, from, to *Store, progress func(int64), check func() error) (rows int64, err error) {
	defer func() {
		if err != nil {
			rows, err = 0, fmt.Errorf("copy %s to %s: %w", from.Name(), to.Name(), err)
		}
	}()
	if from.Name() == to.Name() {
		return 0, errors.New("they are the same database")
	}
	if err := check(); err != nil {
		return 0, err
	}
	release, err := to.engine.Claim()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, release()) }()

	ctx, cancel := context.WithTimeout(ctx, stmt.BulkTimeout)
	defer cancel()
	source, err := from.db.Reader().BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return 0, err
	}
	defer func() { _ = source.Rollback() }()
	version, err := from.traits.SchemaVersion(ctx, source)
	if err != nil {
		return 0, err
	}

	running, err := from.runningIn(ctx, source)
	if err != nil {
		return 0, err
	}

	err = to.update(ctx, func(tx *sql.Tx) error {
		for _, statement := range []string{to.traits.BeginCopy, to.traits.TakeTurn} { // no broker starts meanwhile
			if err := stmt.ExecIfAny(ctx, tx, statement); err != nil {
				return err
			}
		}
		if err := checkReplaceable(ctx, source, tx); err != nil {
			return err
		}
		if to.Shared() { // a file has been claimed
			if err := to.requireIdle(ctx, "destination"); err != nil {
				return err
			}
		}
		if to.traits.RenewalsApart { // the rows that are copied have theirs in them
			if _, err := tx.ExecContext(ctx, to.traits.Empty+"session_renewals"); err != nil {
				return err
			}
		}
		rows = 0
		for _, table := range catalog {
			into := to.traits.Stored(table.name, 2)
			if _, err := tx.ExecContext(ctx, to.traits.Empty+into); err != nil {
				return err
			}
			exists, err := from.traits.HasTable(ctx, source, table.name)
			if err != nil {
				return err
			}
			if !exists && table.since > version { // an older audit may have a few of the later tables
				continue
			}
			err = copyTable(ctx, source, tx, table.name, into, func(n int) {
				rows += int64(n)
				if progress != nil {
					progress(rows)
				}
			})
			if err != nil {
				return fmt.Errorf("table %s: %w", table.name, err)
			}
		}
		if version == 1 {
			if _, err := tx.ExecContext(ctx, migration.FromVersion1); err != nil {
				return err
			}
		}
		for _, run := range running {
			if err := brokerrun.EndInBackup(ctx, tx, &to.traits.Dialect, 2, run); err != nil {
				return err
			}
		}
		if err := stmt.ExecIfAny(ctx, tx, to.traits.EndCopy); err != nil {
			return err
		}
		return check()
	})
	return rows, err
}

// runningIn returns the runs that were running when a snapshot of s began.
func (s *Store) runningIn(ctx context.Context, snapshot *sql.Tx) ([]int64, error) {
	unended, err := brokerrun.Unended(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	dead, err := s.deadRuns(ctx)
	return slices.DeleteFunc(unended, func(id int64) bool { return slices.Contains(dead, id) }), err
}

// checkReplaceable fails unless to is empty, or no more than an earlier copy.
func checkReplaceable(ctx context.Context, from, to *sql.Tx) error {
	source, err := brokerrun.All(ctx, from)
	if err != nil {
		return err
	}
	dest, err := brokerrun.All(ctx, to)
	if err != nil || len(dest) == 0 {
		return err
	}
	// covers reports whether runs have all that the last of others has written.
	covers := func(runs, others []brokerrun.Record) bool {
		last := others[len(others)-1]
		return slices.ContainsFunc(runs, func(r brokerrun.Record) bool {
			return r.ID == last.ID && r.Node == last.Node && r.Started.Equal(last.Started) && r.Batches >= last.Batches
		})
	}
	switch {
	case covers(source, dest) && !slices.ContainsFunc(dest, func(r brokerrun.Record) bool { return ahead(r, source) }):
		return nil
	case len(source) > 0 && covers(dest, source):
		return ErrCopied
	}
	return errors.New("brokers have run on the destination, and a copy would replace what they recorded; copy to an empty database")
}

// ahead reports whether r has written more than its twin among runs.
func ahead(r brokerrun.Record, runs []brokerrun.Record) bool {
	return slices.ContainsFunc(runs, func(twin brokerrun.Record) bool { return twin.ID == r.ID && twin.Batches < r.Batches })
}

func copyTable(ctx context.Context, source, dest *sql.Tx, table, destTable string, copied func(n int)) error {
	rows, err := source.QueryContext(ctx, "SELECT * FROM "+table)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	in, width := stmt.NewInsert(destTable, strings.Join(columns, ", "), ""), len(columns)

	values, into := make([]any, width*stmt.RowsPerInsert), make([]any, width)
	for n := stmt.RowsPerInsert; n == stmt.RowsPerInsert; copied(n) {
		for n = 0; n < stmt.RowsPerInsert && rows.Next(); n++ {
			for i := range into {
				into[i] = &values[n*width+i]
			}
			if err := rows.Scan(into...); err != nil {
				return err
			}
		}
		for i, v := range values {
			if t, ok := v.(time.Time); ok {
				values[i] = column.FormatTime(t)
			}
		}
		err := in.ExecEach(ctx, dest, n, func(args []any, i int) []any { return append(args, values[i*width:][:width]...) })
		if err != nil {
			return err
		}
	}
	return rows.Err()
}
