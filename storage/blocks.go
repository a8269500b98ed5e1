package storage

import (
	"context"
	"fmt"
	"time"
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

// blockBounds selects two IDs between which lie all rows that meet cond.
func blockBounds(table, cond string) string {
	return withBlocks(table) + fmt.Sprintf(`
		SELECT coalesce(min(n), 0) * %[2]d, (coalesce(max(n), 0) + 1) * %[2]d - 1 FROM blocks
		WHERE EXISTS (SELECT 1 FROM %[1]s WHERE %[3]s = n AND %[4]s)`, table, blockSize, blockOf, cond)
}

// A block is the sessions whose ID divided by blockSize is this.
type block int64

// wholeTable stands for all blocks.
const wholeTable block = -1

// blocks returns those that may hold sessions of q's window, reason and page,
// last first.
func (s *Store) blocks(ctx context.Context, q SessionQuery) ([]block, error) {
	if !s.sql.steered {
		return []block{wholeTable}, nil
	}
	const some = "EXISTS (SELECT 1 FROM session_leases WHERE "
	inBlock := fmt.Sprintf(" AND id >= n * %[1]d AND id < (n + 1) * %[1]d)", blockSize)
	open := some + "ended_at IS NULL" + inBlock

	var f filter
	if q.Before != 0 {
		f.add("n <= ?", q.Before/blockSize)
	}
	if q.Reason == EndBrokerCrash {
		f.add("("+some+"end_reason = ?"+inBlock+" OR "+open+")", q.Reason)
	} else if q.Reason != "" {
		f.add(some+"end_reason = ?"+inBlock, q.Reason)
	}
	if !q.Until.IsZero() {
		f.add(some+blockOf+" = n AND connected_at < ?)", formatTime(q.Until))
	}
	f.add("("+some+blockOf+" = n AND ended_at >= ?) OR "+open+")", formatTime(q.Since))
	return gather(selectRows(ctx, s, scanOne[block],
		withBlocks("session_leases")+"SELECT n FROM blocks"+f.where()+" ORDER BY n DESC", f.args...))
}

// sparseRows is the most that are worth finding by index, rather than by reading
// their block.
const sparseRows = 128

// narrow keeps f to the block. It may leave out sessions that ended before since.
func (b block) narrow(ctx context.Context, f *filter, since time.Time) {
	if b == wholeTable {
		return
	}
	first, last := int64(b)*blockSize, int64(b+1)*blockSize-1
	lasting := "SELECT id FROM session_leases WHERE " + blockOf + " = ? AND ended_at >= ?" +
		" UNION ALL SELECT id FROM session_leases WHERE ended_at IS NULL AND id BETWEEN ? AND ?"
	if !f.leadIfFew(ctx, lasting, min(sparseRows, fewRows), b, formatTime(since), first, last) {
		f.between(first, last)
	}
}
