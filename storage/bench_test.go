package storage_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

// fleetSize is how many devices the benchmarks draw on.
const fleetSize = 100_000

// deviceID returns the nth of a set of ids that look like MAC addresses.
func deviceID(n int) string {
	return fmt.Sprintf("sensor-%012x", uint64(n)*0x9e3779b97f4a7c15>>16)
}

// drain waits until at most n records are queued.
func drain(b *testing.B, run *storage.Run, n int) {
	for run.Health().Queued > n {
		require.NoError(b, run.Health().Err)
		time.Sleep(time.Millisecond)
	}
}

// BenchmarkWrite records sessions that time out, each of which is three events,
// as fast as they can be written.
func BenchmarkWrite(b *testing.B) {
	for _, bc := range []struct {
		name      string
		connected int // sessions that begin between one's beginning and its end
	}{
		{"ended in the same batch", 1},
		{"ended in a later batch", 50_000},
	} {
		b.Run(bc.name, func(b *testing.B) {
			run := newAudit(b).start(storage.RunOptions{})
			open := make([]storage.Session, bc.connected)
			b.ResetTimer()
			for i := range b.N + len(open) {
				s := &open[i%len(open)]
				if s.ID != 0 {
					s.LastSeenAt = time.Now()
					run.TimedOut(timeoutOf(*s))
					run.Ended(ended(*s, s.ExpiresAt().Sub(s.ConnectedAt), storage.EndTimeout))
					s.ID = 0
				}
				if i < b.N {
					*s = newSession(run, time.Now())
					s.ClientID = deviceID(rand.IntN(fleetSize))
					run.Began(*s)
				}
				if i%1000 == 0 {
					drain(b, run, 100_000)
				}
			}
			require.NoError(b, run.Stop(b.Context()))
			require.Zero(b, run.Health().Lost)
			b.ReportMetric(float64(3*b.N)/b.Elapsed().Seconds(), "events/s")
		})
	}
}

// BenchmarkFullQueue reports the memory that a record takes while it waits, and
// what is left of it once it is written.
func BenchmarkFullQueue(b *testing.B) {
	const records = 500_000
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	for b.Loop() {
		a := newAudit(b)
		run := a.start(storage.RunOptions{})
		restore := lockForWriting(a)
		before := heap()
		for i := range records {
			s := newSession(run, time.Now())
			s.ClientID = deviceID(i % fleetSize)
			run.Ended(ended(s, time.Minute, storage.EndDisconnect))
		}
		b.ReportMetric((heap()-before)/records, "B/queued")
		restore()
		for run.Health().Queued > 0 {
			time.Sleep(time.Millisecond)
		}
		b.ReportMetric((heap()-before)/records, "B/written")
		require.Zero(b, run.Health().Lost)
	}
}

// BenchmarkFirstPage reads 100 rows from 1,000,000 sessions, one a second, of
// which every other timed out and every hundredth is still open.
func BenchmarkFirstPage(b *testing.B) {
	const sessions = 1_000_000
	a := newAudit(b)
	run := a.start(storage.RunOptions{})
	at := func(n int) time.Time { return epoch.Add(time.Duration(n) * time.Second) }
	for i := range sessions {
		s := newSession(run, at(i))
		s.ClientID = deviceID(rand.IntN(fleetSize))
		switch {
		case i%100 == 0:
			run.Began(s)
		case i%2 == 1:
			cut(run, s)
		default:
			run.Ended(ended(s, time.Minute, storage.EndDisconnect))
		}
		if i%1000 == 0 {
			drain(b, run, 100_000)
		}
	}
	drain(b, run, 0)
	require.NoError(b, a.Database().Optimize(b.Context()))

	lastHour, middle, day := at(sessions-3600), at(sessions/2), 24*time.Hour
	for _, bc := range []struct {
		name string
		storage.SessionQuery
		kind storage.TimeoutKind
	}{
		{name: "all"},
		{name: "deep page", SessionQuery: storage.SessionQuery{Page: storage.Page{Before: 1000}}},
		{name: "client", SessionQuery: storage.SessionQuery{ClientID: deviceID(7), Since: epoch}},
		{name: "last hour", SessionQuery: storage.SessionQuery{Since: lastHour}},
		{name: "since the start", SessionQuery: storage.SessionQuery{Since: epoch}},
		{name: "first hour", SessionQuery: storage.SessionQuery{Until: at(3600)}},
		{name: "first day", SessionQuery: storage.SessionQuery{Until: epoch.Add(day)}},
		{name: "middle hour", SessionQuery: storage.SessionQuery{Since: middle, Until: middle.Add(time.Hour)}},
		{name: "middle day", SessionQuery: storage.SessionQuery{Since: middle, Until: middle.Add(day)}},
		{"common cause", storage.SessionQuery{Reason: storage.EndTimeout}, storage.KindKeepalive},
		{"rare cause", storage.SessionQuery{Reason: storage.EndKicked}, storage.KindWake},
		{name: "crashed", SessionQuery: storage.SessionQuery{Reason: storage.EndBrokerCrash}},
		{name: "open", SessionQuery: storage.SessionQuery{OpenOnly: true}},
	} {
		q := bc.SessionQuery
		q.Limit = 100
		b.Run("sessions/"+bc.name, func(b *testing.B) {
			for b.Loop() {
				a.sessions(q)
			}
		})
		if q.OpenOnly || q.Reason == storage.EndBrokerCrash {
			continue
		}
		b.Run("timeouts/"+bc.name, func(b *testing.B) {
			for b.Loop() {
				a.timeouts(storage.TimeoutQuery{ClientID: q.ClientID, Since: q.Since, Until: q.Until, Kind: bc.kind, Page: q.Page})
			}
		})
	}
}
