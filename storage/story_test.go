package storage_test

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

// at returns a time such as "1h30m" after the epoch.
func at(offset string) time.Time { return epoch.Add(span(offset)) }

func span(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		panic(err)
	}
	return d
}

func between(since, until string) storage.Window {
	return storage.Window{Since: at(since), Until: at(until)}
}

// A story writes a past through real runs, and then dates the runs.
type story struct {
	*audit
	run    *storage.Run
	groups map[string]string // by client id
	addrs  map[string]string
}

func newStory(t *testing.T) *story { return storyIn(newAudit(t)) }

func storyIn(a *audit) *story {
	s := &story{audit: a, groups: map[string]string{}, addrs: map[string]string{}}
	s.boot("-1000h")
	return s
}

func (s *story) date(column, offset string) {
	s.exec(`UPDATE broker_runs SET `+column+` = $1 WHERE id = (SELECT max(id) FROM broker_runs)`,
		at(offset).Format("2006-01-02 15:04:05.000"))
}

func (s *story) boot(offset string) {
	s.run = s.start(storage.RunOptions{Node: "edge"})
	s.date("started_at", offset)
}

func (s *story) flush() {
	flush(s.t, s.run)
}

func (s *story) stop(offset string) {
	require.NoError(s.t, s.run.Stop(s.t.Context()))
	s.date("alive_at", offset)
	s.date("stopped_at", offset)
}

func (s *story) crash(offset string) {
	s.flush()
	require.Error(s.t, s.run.Stop(cancelled()))
	s.date("alive_at", offset)
}

// stay records a session and the state that it leaves its device in. One that
// times out was last heard at to; one without a reason is open.
func (s *story) stay(client, from, to string, reason storage.EndReason, edits ...func(*storage.Session)) storage.Session {
	x := newSession(s.run, at(from))
	x.ClientID, x.RemoteAddr, x.LastPacket = client, cmp.Or(s.addrs[client], x.RemoteAddr), "PUBLISH"
	x.Group, x.LastSeenAt = s.groups[client], at(cmp.Or(to, from))
	for _, edit := range edits {
		edit(&x)
	}
	d := storage.Device{
		ClientID: client, Group: s.groups[client], State: storage.Online, Since: x.ConnectedAt, Seq: x.ID,
		SessionID: x.ID, Node: x.Node, Username: x.Username, RemoteAddr: x.RemoteAddr, LastSeenAt: x.LastSeenAt,
	}
	s.run.Began(x)
	if reason != "" {
		end := x.LastSeenAt
		if reason == storage.EndTimeout {
			end = x.ExpiresAt()
			s.run.TimedOut(timeoutOf(x))
		}
		if !x.EndedAt.IsZero() {
			end = x.EndedAt
		}
		x = ended(x, end.Sub(x.ConnectedAt), reason)
		s.run.Ended(x)
		d.State, d.Reason, d.Since = storage.Offline, reason, end
		if x.Sleep > 0 {
			d.State = storage.Sleeping
		}
	}
	s.run.DeviceChanged(d)
	return x
}

// overdue records that the device of x did not wake.
func (s *story) overdue(x storage.Session, offset string) {
	t := timeoutOf(x)
	t.Kind, t.Limit, t.TimedOutAt, t.Enforced = storage.KindWake, x.Sleep, at(offset), false
	s.run.TimedOut(t)
	s.run.DeviceChanged(storage.Device{
		ClientID: x.ClientID, Group: s.groups[x.ClientID], State: storage.Overdue, Reason: storage.EndTimeout, Since: at(offset),
		SessionID: x.ID, Node: x.Node, RemoteAddr: x.RemoteAddr, LastSeenAt: x.LastSeenAt,
	})
}

func sleeps(d string) func(*storage.Session) {
	return func(s *storage.Session) { s.Sleep = span(d) }
}

// endsAt ends a session later than it was last heard.
func endsAt(offset string) func(*storage.Session) {
	return func(s *storage.Session) { s.EndedAt = at(offset) }
}

func keepalive(d string) func(*storage.Session) {
	return func(s *storage.Session) { s.Keepalive, s.Timeout = span(d), span(d)*3/2 }
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
