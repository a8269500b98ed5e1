package storage

import (
	"context"
	"database/sql"

	"github.com/keepwatch/keepwatch/internal/peertext"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

var insertProtocolErrors = stmt.NewInsert("protocol_errors", "session_id, ended_at, detail", " ON CONFLICT (session_id) DO NOTHING")

// BrokeProtocol records what was wrong with s, which has ended as [EndProtocolError].
func (r *Run) BrokeProtocol(s Session, detail string) {
	r.queue.add(&insertProtocolErrors, stmt.NewRow().Int(s.ID).Time(s.EndedAt).Text(peertext.Clip(detail)).Done())
}

// ProtocolError returns what was wrong with a session that ended as
// [EndProtocolError], or "" if that is not recorded.
func (s *Store) ProtocolError(ctx context.Context, sessionID int64) (detail string, err error) {
	for detail, err = range selectSince(ctx, s, 2, "protocol errors", stmt.ScanOne[string], func() (*sql.Rows, error) {
		return s.db.Reader().QueryContext(ctx, `SELECT detail FROM protocol_errors WHERE session_id = $1`, sessionID)
	}) {
		break
	}
	return detail, err
}
