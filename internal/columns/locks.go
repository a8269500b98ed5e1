package columns

import (
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/keepalive/lock"
)

// Locks are the columns of a held lock, and the owners that wait for it, in order.
var Locks = []report.Column[lock.Lock]{
	{Name: "name", Heading: "NAME",
		Value: func(l *lock.Lock) report.Value { return report.Text(l.Name) }},
	{Name: "owner", Heading: "OWNER",
		Value: func(l *lock.Lock) report.Value { return report.Text(l.Owner) }},
	{Name: "token", Heading: "TOKEN",
		Value: func(l *lock.Lock) report.Value { return report.Int(l.Token) }},
	{Name: "granted_at", Heading: "SINCE (UTC)", Spare: true,
		Value: func(l *lock.Lock) report.Value { return report.Time(l.GrantedAt) }},
	{Name: "expires_at", Heading: "EXPIRES (UTC)", Spare: true,
		Value: func(l *lock.Lock) report.Value { return report.Time(l.ExpiresAt) }},
	{Name: "identity", Heading: "IDENTITY", Spare: true,
		Value: func(l *lock.Lock) report.Value { return report.Text(l.Identity) }},
	{Name: "ttl_ms",
		Value: func(l *lock.Lock) report.Value { return report.Millis(l.TTL) }},
	{Name: "waiting", Heading: "WAITING",
		Value: func(l *lock.Lock) report.Value { return report.Int(int64(len(l.Waiters))) }},
	{Name: "next", Heading: "NEXT",
		Value: func(l *lock.Lock) report.Value {
			if len(l.Waiters) == 0 {
				return report.Value{}
			}
			return report.Text(l.Waiters[0].Owner)
		}},
	{Name: "waiters",
		Value: func(l *lock.Lock) report.Value {
			owners := make([]string, len(l.Waiters))
			for i, w := range l.Waiters {
				owners[i] = w.Owner
			}
			return report.List(owners)
		}},
}
