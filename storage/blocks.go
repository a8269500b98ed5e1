package storage

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"time"
)

// No one index finds the sessions that were open in a window: one that began at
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

// blockBounds selects two IDs between which lie all rows that meet cond.
func blockBounds(table, cond string) string {
	return withBlocks(table) + fmt.Sprintf(`
		SELECT coalesce(min(n), 0) * %[2]d, (coalesce(max(n), 0) + 1) * %[2]d - 1 FROM blocks
		WHERE EXISTS (SELECT 1 FROM %[1]s WHERE %[3]s = n AND %[4]s)`, table, blockSize, blockOf, cond)
}

// A block is the sessions whose ID divided by blockSize is n.
type block struct {
	n      int64
	sparse bool // few of them last until the window
}

// blocks returns those that may hold sessions open in a window, and with an ID
// below before, last first. A zero argument is no limit.
func (s *Store) blocks(ctx context.Context, since, until time.Time, before int64) ([]*block, error) {
	if before == 0 {
		before = math.MaxInt64
	}
	scan := func(rows *sql.Rows) (*block, error) {
		b := new(block)
		return b, rows.Scan(&b.n, &b.sparse)
	}
	return gather(selectRows(ctx, s, scan, withBlocks("session_leases")+fmt.Sprintf(`
		SELECT n, (SELECT ended_at FROM session_leases WHERE %[1]s = n AND ended_at >= ?2 LIMIT 1 OFFSET %[3]d) IS NULL
		FROM blocks
		WHERE n * %[2]d < ?1 AND EXISTS (SELECT 1 FROM session_leases WHERE %[1]s = n AND connected_at < ?3)
			AND (EXISTS (SELECT 1 FROM session_leases WHERE %[1]s = n AND ended_at >= ?2)
				OR EXISTS (SELECT 1 FROM session_leases WHERE ended_at IS NULL AND id >= n * %[2]d AND id < (n + 1) * %[2]d))
		ORDER BY n DESC`, blockOf, blockSize, min(fewRows, sparseRows)), before, formatTime(since), formatEnd(until)))
}

// sparseRows is the most that are worth finding by index, rather than by reading
// their block.
const sparseRows = 128

// narrow keeps f to the block. It may leave out sessions that ended before since.
func (b *block) narrow(f *filter, since time.Time) {
	first, last := b.n*blockSize, (b.n+1)*blockSize-1
	if !b.sparse {
		f.between(first, last)
		return
	}
	f.equal(`id IN (
		SELECT id FROM session_leases WHERE `+blockOf+` = ? AND ended_at >= ?
		UNION ALL SELECT id FROM session_leases WHERE ended_at IS NULL AND id BETWEEN ? AND ?)`,
		b.n, formatTime(since), first, last)
}
