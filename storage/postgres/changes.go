package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"slices"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A run's batches commit in order, and each row says which batch wrote it. So a
// broker that remembers how far it has read of each peer misses nothing, however
// long it was away, and reads only the latest state of each device.

// noticeLife is how long a broker can be cut off and still get a notice.
const noticeLife = 7 * 24 * time.Hour

// closedOutIn notes a batch in which the run has taken charge of others' devices.
func (p *peers) closedOutIn(batch int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.adoptions = append(p.adoptions, batch)
}

func (p *peers) readChanges(ctx context.Context) (changes storage.PeerChanges, err error) {
	var unread []*peer
	var args stmt.Args
	var terms []string
	const batches = "run_id = %s AND batch > %s AND batch <= %s"
	p.mu.Lock()
	adoptions, wanted := len(p.adoptions), p.follow != nil
	for _, batch := range p.adoptions {
		terms = append(terms, args.Bind(batches, p.id, batch-1, batch))
	}
	p.mu.Unlock()
	for id, known := range p.known {
		if id != p.id && known.LastChange != known.read {
			unread = append(unread, known)
			terms = append(terms, args.Bind(batches, id, known.read, known.LastChange))
		}
	}
	if len(args) == 0 || !wanted {
		return changes, nil
	}

	ctx, cancel := context.WithTimeout(ctx, p.readTimeout)
	defer cancel()
	db, where := p.db.writer, " WHERE "+strings.Join(terms, " OR ")
	changes.Notices, err = stmt.Collect(stmt.Select(ctx, db, func(rows *sql.Rows) (n storage.Notice, err error) {
		err = rows.Scan((*string)(&n.Kind), &n.ClientID, &n.SessionID)
		return n, err
	}, `SELECT kind, client_id, session_id FROM notices`+where, args...))
	if err == nil {
		changes.Devices, err = p.run.Devices(ctx, where, args...)
	}
	if err != nil {
		p.readTimeout = min(2*p.readTimeout, time.Minute)
		return storage.PeerChanges{}, err
	}

	if adoptions > 0 { // a broker may have died between committing a mute and its notice
		recheck := storage.Notice{Kind: storage.NoticeMutes}
		changes.Notices = append(changes.Notices, recheck)
		p.Notify(recheck)
	}
	p.readTimeout = deadAfter
	for _, known := range unread {
		known.read = known.LastChange
	}
	p.mu.Lock()
	p.adoptions = p.adoptions[adoptions:]
	p.mu.Unlock()
	slices.SortFunc(changes.Devices, func(a, b storage.KnownDevice) int { return cmp.Compare(a.Seq, b.Seq) })
	return changes, nil
}

func (p *peers) Follow(f func(storage.PeerChanges)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.follow = f
}

func (p *peers) Notify(n storage.Notice) { p.run.Post(n) }

func (p *peers) Tidy(ctx context.Context) error {
	_, err := p.db.writer.ExecContext(ctx, `DELETE FROM notices WHERE posted_at < $1`, column.FormatTime(p.Now().Add(-noticeLife)))
	return err
}
