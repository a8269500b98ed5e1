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
