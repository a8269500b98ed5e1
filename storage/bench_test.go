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
		connected int  // sessions that begin between one's beginning and its end
		large     bool // the audit already holds -sessions
	}{
		{"ended in the same batch", 1, false},
		{"ended in a later batch", 50_000, false},
		{"into a large audit", 50_000, true},
	} {
		b.Run(bc.name, func(b *testing.B) {
			a, id := newFile(b), deviceID
			if bc.large {
				a, _ = fleetAudit(b, *benchDir) // which grows
				id = fleetID
			}
			run := a.start(storage.RunOptions{})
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
					s.ClientID = id(rand.IntN(fleetSize))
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
		a := newFile(b)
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
