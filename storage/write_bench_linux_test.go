package storage_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

// spent returns the processor time that the process has used, and the bytes that it has
// sent to the disk.
func spent(b *testing.B) (cpu time.Duration, written float64) {
	var u syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &u))
	return time.Duration(u.Utime.Nano() + u.Stime.Nano()), float64(u.Oublock) * 512
}

// A writtenFleet records what a broker would of its devices.
type writtenFleet struct {
	run      *storage.Run
	sessions []storage.Session
	seq      int64
}

const writtenFleetSize = 15_013

func newWrittenFleet(a *audit) *writtenFleet {
	return &writtenFleet{run: a.start(storage.RunOptions{}), sessions: make([]storage.Session, writtenFleetSize)}
}

// connect begins a session of the nth device, and ends the one that it had.
func (f *writtenFleet) connect(n int, clientID string) {
	s, now := &f.sessions[n], time.Now()
	if s.ID != 0 {
		f.run.Ended(ended(*s, now.Sub(s.ConnectedAt), storage.EndConnectionLost))
	}
	*s = storage.Session{
		ID: f.run.NextSessionID(), ClientID: clientID, RemoteAddr: "10.0.4.7:50112", Listener: "tcp", Protocol: storage.MQTT311,
		Keepalive: time.Minute, Timeout: 90 * time.Second, ConnectedAt: now, LastSeenAt: now, LastPacket: "CONNECT",
	}
	f.run.Began(*s)
	f.seq++
	f.run.DeviceChanged(storage.Device{
		ClientID: clientID, State: storage.Online, Since: now, Seq: f.seq,
		SessionID: s.ID, Node: "bench", RemoteAddr: s.RemoteAddr, LastSeenAt: now,
	})
}

// BenchmarkConnect reports what the audit costs when a fleet connects at 20,000 devices a
// second, and when it drops and connects again.
func BenchmarkConnect(b *testing.B) {
	ids := make([]string, writtenFleetSize)
	for n := range ids {
		ids[n] = deviceID(n)
	}
	var costs [2]time.Duration
	for b.Loop() {
		f := newWrittenFleet(newFile(b))
		for round := range costs {
			before, _ := spent(b)
			for n, id := range ids {
				f.connect(n, id)
				if n%200 == 0 {
					time.Sleep(10 * time.Millisecond)
				}
			}
			drain(b, f.run, 0)
			after, _ := spent(b)
			costs[round] += after - before
		}
	}
	b.ReportMetric(float64(costs[0])/1e3/writtenFleetSize/float64(b.N), "cpu-µs/connect")
	b.ReportMetric(float64(costs[1])/1e3/writtenFleetSize/float64(b.N), "cpu-µs/reconnect")
}

// BenchmarkRenewals reports what is written to the disk when every device of a fleet is heard
// each minute. An operation is one minute.
func BenchmarkRenewals(b *testing.B) {
	for _, bc := range []struct {
		name    string
		between int // ended sessions for each open one
	}{{"together", 0}, {"among as many", 1}, {"a page each", 25}} {
		b.Run(bc.name, func(b *testing.B) {
			a := newFile(b)
			f := newWrittenFleet(a)
			for n := range f.sessions {
				f.connect(n, deviceID(n))
				for range bc.between {
					f.run.Ended(ended(newSession(f.run, time.Now()), time.Second, storage.EndDisconnect))
				}
			}
			hearAll := func() {
				for n := range f.sessions {
					s := &f.sessions[n]
					s.LastSeenAt, s.LastPacket, s.LongestGap = s.LastSeenAt.Add(time.Minute), "PINGREQ", time.Minute
					f.run.Renewed(*s)
				}
				drain(b, f.run, 0)
			}
			hearAll()
			cpuBefore, before := spent(b)
			for b.Loop() {
				hearAll()
			}
			cpu, written := spent(b)
			b.ReportMetric((written-before)/1e6/float64(b.N)*60, "MB/hour")
			b.ReportMetric(float64(cpu-cpuBefore)/1e3/writtenFleetSize/float64(b.N), "cpu-µs/renewal")
		})
	}
}
