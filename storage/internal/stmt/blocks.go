package stmt

import (
	"context"
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
)

// In SQLite, no one index finds the sessions that were open in a window: one that began at
// any earlier time may reach into it. Nor does one tell which IDs a time has,
// since the wall clock can step. So IDs are cut into blocks, and indexes order
// each block by time. A seek or two then tell whether a block has anything for a
// window.

// blockSize is that of the schema's indexes.
const blockSize = 8192

// blockOf is SQL for a row's block, in the form that the indexes have.
var blockOf = fmt.Sprint("id / ", blockSize)

// withBlocks is SQL for blocks (n), the numbers of a table's blocks.
func withBlocks(table string) string {
	return fmt.Sprintf(`WITH RECURSIVE blocks (n) AS (
		SELECT max(id) / %[2]d FROM %[1]s
		UNION ALL SELECT (SELECT max(id) FROM %[1]s WHERE id < n * %[2]d) / %[2]d FROM blocks WHERE n IS NOT NULL) `,
		table, blockSize)
}

// BlockBounds selects two IDs between which lie all rows that meet cond.
func BlockBounds(table, cond string) string {
	return withBlocks(table) + fmt.Sprintf(`
		SELECT coalesce(min(n), 0) * %[2]d, (coalesce(max(n), 0) + 1) * %[2]d - 1 FROM blocks
		WHERE EXISTS (SELECT 1 FROM %[1]s WHERE %[3]s = n AND %[4]s)`, table, blockSize, blockOf, cond)
}

// A Block is the sessions whose ID divided by blockSize is this.
type Block int64

// wholeTable stands for all blocks.
const wholeTable Block = -1

// Blocks returns those that may hold sessions of a window, last first. Unless they are
// zero, only sessions that ended for reason, and IDs below before, count.
func (s Source) Blocks(ctx context.Context, since, until time.Time, reason string, before int64) ([]Block, error) {
	if !s.Dialect.Steered {
		return []Block{wholeTable}, nil
	}
	const some = "EXISTS (SELECT 1 FROM session_leases WHERE "
	inBlock := fmt.Sprintf(" AND id >= n * %[1]d AND id < (n + 1) * %[1]d)", blockSize)
	open := some + "ended_at IS NULL" + inBlock

	var f Filter
	if before != 0 {
		f.Add("n <= %s", before/blockSize)
	}
	if reason == "broker_crash" {
		f.Add("("+some+"end_reason = %s"+inBlock+" OR "+open+")", reason)
	} else if reason != "" {
		f.Add(some+"end_reason = %s"+inBlock, reason)
	}
	if !until.IsZero() {
		f.Add(some+blockOf+" = n AND connected_at < %s)", column.FormatTime(until))
	}
	f.Add("("+some+blockOf+" = n AND ended_at >= %s) OR "+open+")", column.FormatTime(since))
	return Collect(Select(ctx, s, ScanOne[Block],
		withBlocks("session_leases")+"SELECT n FROM blocks"+f.Where()+" ORDER BY n DESC", f.Args...))
}

// IDAbove returns an ID above those of all sessions that began before a time, from
// which a search for them can start.
func (s Source) IDAbove(ctx context.Context, until time.Time) (id int64, err error) {
	if !s.Dialect.Steered {
		// IDs follow the database's clock, but brokers' copies of it differ a little.
		err = s.QueryRowContext(ctx, `SELECT coalesce(max(id), 0) + 1 FROM (
			SELECT id FROM session_leases WHERE connected_at < $1 ORDER BY connected_at DESC LIMIT 1000) AS latest`,
			column.FormatTime(until)).Scan(&id)
		return id, err
	}
	err = s.QueryRowContext(ctx, withBlocks("session_leases")+`SELECT coalesce((SELECT n FROM blocks
		WHERE EXISTS (SELECT 1 FROM session_leases WHERE `+blockOf+` = n AND connected_at < $1) LIMIT 1), 0)`,
		column.FormatTime(until)).Scan(&id)
	return (id + 1) * blockSize, err
}

// sparseRows is the most that are worth finding by index, rather than by reading
// their block.
const sparseRows = 128

// Narrow keeps f to the block. It may leave out sessions that ended before since.
func (b Block) Narrow(ctx context.Context, f *Filter, since time.Time) {
	if b == wholeTable {
		return
	}
	first, last := int64(b)*blockSize, int64(b+1)*blockSize-1
	lasting := "SELECT id FROM session_leases WHERE " + blockOf + " = %s AND ended_at >= %s" +
		" UNION ALL SELECT id FROM session_leases WHERE ended_at IS NULL AND id BETWEEN %s AND %s"
	if !f.leadIfFew(ctx, lasting, min(sparseRows, FewRows), b, column.FormatTime(since), first, last) {
		f.between(first, last)
	}
}
