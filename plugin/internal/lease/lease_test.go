package lease

import (
	"errors"
	"io"
	"log/slog"
	"math"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/internal/presence"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

func TestEveryKeepaliveGetsOneAndAHalf(t *testing.T) {
	for k := range time.Duration(math.MaxUint16 + 1) {
		keepalive, timeout := new(Terms).offer(k*time.Second, storage.MQTT311, 0)
		if keepalive != k*time.Second || timeout != k*1500*time.Millisecond {
			t.Fatalf("keepalive %d gives %v and %v", k, keepalive, timeout)
		}
	}
}

// A fakeConn is a connection on which nothing happens.
type fakeConn struct {
	link.Conn
	endedWith packets.Code
}

func (*fakeConn) SetWriteTimeout(time.Duration)         {}
func (*fakeConn) SetProbing(bool)                       {}
func (*fakeConn) MakeWay(time.Time)                     {}
func (*fakeConn) SinceData() time.Duration              { return 0 }
func (*fakeConn) Silence(d time.Duration) time.Duration { return d }
func (c *fakeConn) End(code packets.Code)               { c.endedWith = code }

func newTable(t testing.TB) *Table {
	line, book := timeline.New(nil, slog.New(slog.DiscardHandler)), rules.NewBook(nil)
	t.Cleanup(line.Wheel.Close)
	devices, err := presence.Load(t.Context(), line, presence.Config{Rules: book})
	require.NoError(t, err)
	return NewTable(line, Config{Rules: book, Devices: devices})
}

func grant(table *Table, conn link.Conn, id string) *Lease {
	l := table.New(conn, Client{ID: id, Username: "fleet", Protocol: storage.MQTT311}, time.Hour)
	l.Begin(l.AwaitTurn())
	return l
}

func TestConnectionThatDoesNotMakeWayIsEvicted(t *testing.T) {
	table, conn := newTable(t), new(fakeConn)
	old := grant(table, conn, "d")
	next := grant(table, new(fakeConn), "d")
	assert.Equal(t, packets.ErrSessionTakenOver, conn.endedWith)
	assert.False(t, old.Renew(packets.Pingreq))
	assert.False(t, old.Disconnected(), "a late DISCONNECT must not cancel the will")

	old.Leave()
	assert.True(t, next.Renew(packets.Pingreq))
	assert.Len(t, table.Sessions(), 1)
	next.Closed(io.EOF)
	next.Leave()
	assert.Empty(t, table.newest)
	assert.Zero(t, table.line.Wheel.Stats().Entries)
}

func TestEachCauseHasItsReason(t *testing.T) {
	for cause, want := range map[error]storage.EndReason{
		io.EOF:                        storage.EndConnectionLost,
		os.ErrDeadlineExceeded:        storage.EndConnectionLost,
		nil:                           storage.EndKicked,
		errors.New("enough"):          storage.EndKicked,
		packets.ErrRejectPacket:       storage.EndKicked,
		packets.ErrQuotaExceeded:      storage.EndKicked,
		link.ErrSlowConsumer:          storage.EndSlowConsumer,
		packets.ErrSessionTakenOver:   storage.EndTakenOver,
		packets.ErrServerShuttingDown: storage.EndShutdown,
		packets.ErrMalformedQos:       storage.EndProtocolError,
		packets.ErrRetainNotSupported: storage.EndProtocolError,
	} {
		assert.Equal(t, want, reasonFor(cause), "%v", cause)
	}
}

// BenchmarkConnect also reports what the hook keeps for a device, with presence on.
func BenchmarkConnect(b *testing.B) {
	table, conn := newTable(b), new(fakeConn)
	liveHeap := func() float64 {
		var mem runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&mem)
		return float64(mem.HeapAlloc)
	}
	before := liveHeap()
	b.ReportAllocs()
	for n := 0; b.Loop(); n++ {
		grant(table, conn, strconv.Itoa(n))
	}
	b.ReportMetric((liveHeap()-before)/float64(table.Len()), "live-B/device")
}

func BenchmarkRenew(b *testing.B) {
	l := grant(newTable(b), new(fakeConn), "d")
	b.ReportAllocs()
	for b.Loop() {
		l.Renew(packets.Pingreq)
	}
}
