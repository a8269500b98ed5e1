package stmt

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
)

// PostgreSQL's planner does not know that times rise with IDs, so for a page of old
// rows it walks back through all the newer ones. Nor can that be taken for granted, since
// clocks step. So an index orders each block of IDs by time, and one seek skips a block.

// blockEnd is SQL for the last ID of a row's block, in the form that the indexes have.
const blockEnd = "(id | CASE WHEN id < 68719476736 THEN 32767 ELSE 68719476735 END)"

// A sweep is a way to go through the blocks, looking at one row of each.
type sweep struct{ order, beyond, goOn string }

var (
	pastEarlier = sweep{"1, 2 DESC", ">", "at < $1"}  // upwards, by each block's latest time
	pastLater   = sweep{"1 DESC, 2", "<", "at >= $1"} // downwards, by each block's earliest time
)

// lastID runs the sweep, and returns the end of the highest block that it finds to be before t, or 0.
func (w sweep) lastID(ctx context.Context, db *sql.DB, table, timeColumn string, t time.Time) (id int64, err error) {
	err = db.QueryRowContext(ctx, fmt.Sprintf(`WITH RECURSIVE blocks (last_id, at) AS (
			(SELECT %[1]s, %[2]s FROM %[3]s ORDER BY %[4]s LIMIT 1)
			UNION ALL SELECT next.* FROM blocks,
				LATERAL (SELECT %[1]s, %[2]s FROM %[3]s WHERE %[1]s %[5]s last_id ORDER BY %[4]s LIMIT 1) AS next
			WHERE %[6]s)
		SELECT coalesce(max(last_id), 0) FROM blocks WHERE at < $1`,
		blockEnd, timeColumn, table, w.order, w.beyond, w.goOn), column.FormatTime(t)).Scan(&id)
	return id, err
}

// SkipBlocks keeps f from the blocks at either end of its table in which timeColumn is
// always before since, or never before until. A zero time skips none. It does nothing in
// SQLite, which has [Filter.Within].
func (s Source) SkipBlocks(ctx context.Context, f *Filter, timeColumn string, since, until time.Time) error {
	if f.Steered || f.led || since.IsZero() && until.IsZero() {
		return nil
	}
	indexed, err := s.Has(ctx, 2)
	if !indexed {
		return err
	}
	if !since.IsZero() {
		id, err := pastEarlier.lastID(ctx, s.DB, f.table, timeColumn, since)
		if err != nil {
			return err
		}
		f.Add("id > %s", id)
	}
	if !until.IsZero() {
		id, err := pastLater.lastID(ctx, s.DB, f.table, timeColumn, until)
		if err != nil {
			return err
		}
		f.Add("id <= %s", id)
	}
	return nil
}
