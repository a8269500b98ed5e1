package storage

import (
	"cmp"
	"context"
	"database/sql"
	"slices"
	"strings"
	"time"
)

// A run's batches commit in order, and each row says which batch wrote it. So a
// broker that remembers how far it has read of each peer misses nothing, however
// long it was away, and reads only the latest state of each device.

// News is what other brokers have written since the last News.
type News struct {
	Notices []Notice      // to be acted on first
	Devices []KnownDevice // by rising Seq
	CutOff  bool          // the database did not answer, so there may be more
	Rewound bool          // it has lost writes of this run, as in a failover, so the run should repeat what it can
}

// A Notice asks every broker to do something about a device, unless it has had a
// later session than the one named.
type Notice struct {
	Kind      NoticeKind
	ClientID  string
	SessionID int64
}

// NoticeKind says what a [Notice] asks for.
type NoticeKind string

// The kinds of notice.
const (
	NoticeKick   NoticeKind = "kick"
	NoticeForget NoticeKind = "forget"
)

// noticeLife is how long a broker can be cut off and still hear of a notice.
const noticeLife = 7 * day

// Follow has f called about ten times a second, even when there is no news, until
// the run stops. The first call covers all that has happened since the run began.
// Without peers, f is never called.
func (r *Run) Follow(f func(News)) {
	if p := r.peers; p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.follow = f
	}
}

// Kick asks the broker that has an open session to end it.
func (r *Run) Kick(s Session) { r.notify(Notice{NoticeKick, s.ClientID, s.ID}) }

func (r *Run) notify(n Notice) {
	if r.peers != nil {
		r.queue.noticed(newRow().text(string(n.Kind)).text(n.ClientID).int(n.SessionID).time(r.Now()).done())
	}
}

var insertNotices = newInsert("notices", "kind, client_id, session_id, posted_at, run_id, batch", "")

// settledIn notes a batch in which the run has taken charge of others' devices.
func (p *peers) settledIn(batch int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settled = append(p.settled, batch)
}

func (p *peers) readNews(ctx context.Context) (news News, err error) {
	var unread []*peer
	var args []any
	p.mu.Lock()
	settled, wanted := len(p.settled), p.follow != nil
	for _, batch := range p.settled {
		args = append(args, p.run.id, batch-1, batch)
	}
	p.mu.Unlock()
	for id, known := range p.known {
		if id != p.run.id && known.news != known.read {
			unread, args = append(unread, known), append(args, id, known.read, known.news)
		}
	}
	if len(args) == 0 || !wanted {
		return news, nil
	}

	ctx, cancel := context.WithTimeout(ctx, p.newsPatience)
	defer cancel()
	db, where := p.run.store.db.Writer(), " WHERE FALSE"+strings.Repeat(" OR run_id = ? AND batch > ? AND batch <= ?", len(args)/3)
	news.Notices, err = gather(selectIn(ctx, db, func(rows *sql.Rows) (n Notice, err error) {
		err = rows.Scan((*string)(&n.Kind), &n.ClientID, &n.SessionID)
		return n, err
	}, `SELECT kind, client_id, session_id FROM notices`+where, args...))
	if err == nil {
		news.Devices, err = gather(selectIn(ctx, db, p.run.scanKnown, selectKnown+where, args...))
	}
	if err != nil {
		p.newsPatience = min(2*p.newsPatience, time.Minute)
		return News{}, err
	}

	p.newsPatience = deadAfter
	for _, known := range unread {
		known.read = known.news
	}
	p.mu.Lock()
	p.settled = p.settled[settled:]
	p.mu.Unlock()
	slices.SortFunc(news.Devices, func(a, b KnownDevice) int { return cmp.Compare(a.Seq, b.Seq) })
	return news, nil
}
