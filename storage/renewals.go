package storage

import (
	"database/sql"
	"maps"
	"slices"

	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// maxUnswept bounds the ids that a sweeper remembers while nobody is heard.
const maxUnswept = 10_000

// A renewal is a later state of an open session.
type renewal struct {
	session stmt.Row
	heard   stmt.Row // for session_renewals
}

var insertRenewals = stmt.NewInsert("session_renewals", "session_id, seen_ms, packet, gap_ms", `
	ON CONFLICT (session_id) DO UPDATE SET seen_ms = excluded.seen_ms, packet = excluded.packet, gap_ms = excluded.gap_ms`)

func heardRow(s Session) stmt.Row {
	r := stmt.NewRow().Int(s.ID).Int(s.LastSeenAt.UnixMilli())
	if code := slices.Index([]string{"PINGREQ", "PUBLISH"}, s.LastPacket); code >= 0 {
		r = r.Int(int64(code))
	} else {
		r = r.Text(s.LastPacket)
	}
	return r.Millis(s.LongestGap).Done()
}

// writeRenewals writes those of a batch, by rising id.
func (w *writer) writeRenewals(tx *sql.Tx, b *batch) error {
	return sift(b.sieve, tx, slices.Sorted(maps.Keys(b.renewals)), func(ids []int64) error {
		sessions, heard := make([]stmt.Row, len(ids)), make([]stmt.Row, len(ids))
		for i, id := range ids {
			sessions[i], heard[i] = b.renewals[id].session, b.renewals[id].heard
		}
		if err := w.sessions.renew.Exec(tx, sessions); err != nil || !w.store.traits.RenewalsApart {
			return err
		}
		return insertRenewals.Exec(tx, heard)
	})
}

// A sweeper knows which rows of session_renewals may be of sessions that have ended. It leaves
// each for the batch that renews its neighbours, since that writes their page anyway.
type sweeper struct {
	highest int64 // id that has been renewed
	ended   []int64
}

// next takes note of a batch, and returns the ids of the rows that it should delete.
func (s *sweeper) next(b *batch) (ids []int64) {
	for _, id := range b.ended {
		if id <= s.highest {
			s.ended = append(s.ended, id)
		}
	}
	var last int64
	for id := range b.renewals {
		last = max(last, id)
	}
	s.highest = max(s.highest, last)

	switch {
	case len(s.ended) > maxUnswept:
		ids, s.ended = s.ended, nil
	case last > 0:
		slices.Sort(s.ended)
		n, _ := slices.BinarySearch(s.ended, last)
		ids, s.ended = s.ended[:n], s.ended[n:]
	}
	return ids
}

func sweepRenewals(tx *sql.Tx, ids []int64) error {
	if len(ids) == 0 {
		return nil
	}
	_, err := tx.Exec(`DELETE FROM session_renewals WHERE session_id IN (SELECT value FROM json_each($1))`, "["+stmt.Numbers(ids)+"]")
	return err
}
