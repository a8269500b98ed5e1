package silences

import (
	"cmp"
	"context"
	"database/sql"
	"maps"
	"slices"

	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

var insertKept = stmt.NewInsert("kept_silences",
	"session_id, run_id, client_id, remote_addr, group_name, kind, last_seen_at, noticed_at, back_at, left_at",
	" ON CONFLICT (session_id, noticed_at) DO UPDATE SET back_at = excluded.back_at, left_at = excluded.left_at")

// Needed returns the silences before a time that later incidents depend on.
func (r Reader) Needed(ctx context.Context, runs []brokerrun.Record, before int64) (Set, error) {
	needed, err := r.Relevant(ctx, before, before)
	if err != nil {
		return nil, err
	}
	dormant, err := r.aroundIgnored(ctx, before)
	if err != nil {
		return nil, err
	}
	maps.Copy(needed, dormant)
	waiting := needed.RunsCutOff()
	maps.DeleteFunc(needed, func(_ Key, x Record) bool { return x.Kind == CutOff })
	for i, restart := range brokerrun.Restarts(runs) {
		run := runs[i]
		if run.Running || restart < before || run.To()-stopping >= before || restart == brokerrun.Forever && !run.Alone && !waiting[run.ID] {
			continue
		}
		cut, err := r.CutOffBy(ctx, run.ID, run.To())
		if err != nil {
			return nil, err
		}
		maps.Copy(needed, cut)
	}
	return needed, nil
}

// aroundIgnored returns the silences before a time of the incidents that would be open
// again if the rules that ignore their devices were taken back.
func (r Reader) aroundIgnored(ctx context.Context, before int64) (Set, error) {
	if !r.migrated {
		return nil, nil
	}
	ids, err := stmt.Collect(stmt.Select(ctx, r.db, stmt.ScanOne[int64], `SELECT session_id FROM ignored_devices AS d
		WHERE NOT EXISTS (SELECT 1 FROM device_states WHERE client_id = d.client_id)`))
	if err != nil {
		return nil, err
	}
	found, err := r.Of(ctx, ids...)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(found, func(_ Key, x Record) bool { return x.Noticed >= before })
	return r.Around(ctx, found, before)
}

// Keep saves those that are [Reader.Needed], so that all else before that time can be
// pruned. It drops those saved earlier that no longer matter.
func (r Reader) Keep(ctx context.Context, writer *sql.DB, runs []brokerrun.Record, before int64) error {
	needed, err := r.Needed(ctx, runs, before)
	if err != nil {
		return err
	}
	records := slices.Collect(maps.Values(needed))
	if err := r.Follow(ctx, records); err != nil {
		return err
	}
	saved, err := stmt.Collect(stmt.Select(ctx, r.db, stmt.ScanOne[int64],
		`SELECT DISTINCT session_id FROM kept_silences WHERE noticed_at < $1`, column.FormatMilli(before)))
	if err != nil {
		return err
	}
	if err := save(ctx, writer, records); err != nil {
		return err
	}
	sessions := map[int64]bool{}
	for key := range needed {
		sessions[key.Session] = true
	}
	stale := slices.DeleteFunc(saved, func(id int64) bool { return sessions[id] })
	for some := range slices.Chunk(stale, keepBatch) {
		if _, err := writer.ExecContext(ctx, `DELETE FROM kept_silences WHERE session_id IN (`+stmt.Numbers(some)+`)`); err != nil {
			return err
		}
	}
	return nil
}

// keepBatch is how many rows one transaction changes, so that a broker can keep writing.
const keepBatch = 1000

func save(ctx context.Context, writer *sql.DB, records []Record) error {
	slices.SortFunc(records, func(a, b Record) int { // or two brokers could deadlock
		return cmp.Or(cmp.Compare(a.Session, b.Session), cmp.Compare(a.Noticed, b.Noticed))
	})
	optional := func(at int64) sql.NullString { return sql.NullString{String: column.FormatMilli(at), Valid: at != 0} }
	for some := range slices.Chunk(records, keepBatch) {
		err := stmt.Update(ctx, writer, func(tx *sql.Tx) error {
			return insertKept.ExecEach(ctx, tx, len(some), func(args []any, i int) []any {
				x := some[i]
				return append(args, x.Session, x.Run, x.ClientID, x.Addr, sql.NullString{String: x.Place.Group, Valid: x.Place.Group != ""},
					string(x.Kind), column.FormatMilli(x.Heard), column.FormatMilli(x.Noticed), optional(x.Back), optional(x.Left))
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}
