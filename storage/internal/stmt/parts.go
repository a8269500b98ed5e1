package stmt

import (
	"context"
	"database/sql"
	"iter"
	"math"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
)

// A Part keeps a query to some of the sessions.
type Part func(*Filter)

// OnePart yields the whole table.
func OnePart(yield func(Part, error) bool) { yield(func(*Filter) {}, nil) }

// Parts returns those that may hold sessions of a window, by falling ID. It takes what
// [Source.Blocks] does.
func (s Source) Parts(ctx context.Context, since, until time.Time, reason string, before int64) iter.Seq2[Part, error] {
	return func(yield func(Part, error) bool) {
		if !s.Dialect.Steered {
			if err := s.sweepParts(ctx, since, until, before, yield); err != nil {
				yield(nil, err)
			}
			return
		}
		blocks, err := s.Blocks(ctx, since, until, reason, before)
		if err != nil {
			yield(nil, err)
		}
		for _, b := range blocks {
			if !yield(func(f *Filter) { b.Narrow(ctx, f, since) }, nil) {
				return
			}
		}
	}
}

const (
	// A sweep for parts looks at few blocks first, since a page mostly needs no more.
	firstSweep, longestSweep = 2, 128

	// denseRows of a block are enough that a walk through it soon fills a page.
	denseRows = 256
)

// sweepParts is [Source.Parts] for PostgreSQL. Blocks with many sessions of the window
// are walked. Before those come the long sessions, a few to a block, which are listed.
func (s Source) sweepParts(ctx context.Context, since, until time.Time, before int64, yield func(Part, error) bool) error {
	indexed, err := s.Has(ctx, 2)
	if err != nil {
		return err
	}
	if !indexed {
		OnePart(yield)
		return nil
	}
	last := int64(math.MaxInt64 - 1)
	if !until.IsZero() {
		last, err = pastLater.lastID(ctx, s.DB, "session_leases", "connected_at", until)
		if err != nil {
			return err
		}
	}
	if before != 0 {
		last = min(last, before-1)
	}
	if since.IsZero() {
		yield(stretch{last: last, dense: true}.narrow, nil)
		return nil
	}
	for blocks := firstSweep; last > 0; blocks = min(4*blocks, longestSweep) {
		found, err := s.stretches(ctx, since, last, blocks)
		if err != nil || len(found) == 0 {
			return err
		}
		for _, st := range found {
			if (st.dense || len(st.ids) > 0) && !yield(st.narrow, nil) {
				return nil
			}
			last = st.first - 1
		}
	}
	return nil
}

// A stretch is the IDs from first to last if it is dense, and otherwise those listed.
type stretch struct {
	first, last int64
	dense       bool
	ids         []string // each has those of a block, with commas between them
}

func (st stretch) narrow(f *Filter) {
	f.between(st.first, st.last)
	if !st.dense {
		f.Add("id IN (" + strings.Join(st.ids, ",") + ")")
	}
}

// lastingInBlocks goes down from the ID $1 through $2 blocks. Of each, it selects the first
// ID, whether $4 or more sessions had not ended at $3, and the IDs of at most that many.
const lastingInBlocks = `WITH RECURSIVE blocks (last_id, n) AS (
		(SELECT ` + blockEnd + `, 1 FROM session_leases WHERE id <= $1 ORDER BY id DESC LIMIT 1)
		UNION ALL SELECT next.last_id, n + 1 FROM blocks, LATERAL (
			SELECT ` + blockEnd + ` AS last_id FROM session_leases WHERE ` + blockEnd + ` < blocks.last_id ORDER BY 1 DESC LIMIT 1) AS next
		WHERE n < $2)
	SELECT last_id - CASE WHEN last_id < 68719476736 THEN 32767 ELSE 68719476735 END, dense, ids
	FROM blocks, LATERAL (
		SELECT count(*) >= $4 AS dense, string_agg(CAST(id AS TEXT), ',') AS ids FROM (
			SELECT id FROM session_leases WHERE ` + blockEnd + ` = last_id AND coalesce(ended_at, 'infinity') >= $3
			ORDER BY coalesce(ended_at, 'infinity') LIMIT $4) AS lasting) AS listed
	ORDER BY n`

// stretches returns what lastingInBlocks finds, with neighbours of one kind joined.
func (s Source) stretches(ctx context.Context, since time.Time, last int64, blocks int) (all []stretch, _ error) {
	scan := func(rows *sql.Rows) (block stretch, err error) {
		var ids string
		err = rows.Scan(&block.first, &block.dense, column.Text(&ids))
		if ids != "" && !block.dense {
			block.ids = []string{ids}
		}
		return block, err
	}
	for block, err := range Select(ctx, s, scan, lastingInBlocks, last, blocks, column.FormatTime(since), min(denseRows, FewRows)) {
		if err != nil {
			return nil, err
		}
		if len(all) == 0 || all[len(all)-1].dense != block.dense {
			all = append(all, stretch{last: last, dense: block.dense})
		}
		st := &all[len(all)-1]
		st.first, st.ids, last = block.first, append(st.ids, block.ids...), block.first-1
	}
	return all, nil
}
