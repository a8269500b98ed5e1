package socket

import (
	"math"
	"net"
	"runtime"
	"sync/atomic"
	"time"
)

// Meter returns a new socket in a form whose inbound traffic is known: as it is
// if the kernel keeps count, and otherwise in a layer that does.
func Meter(c net.Conn) net.Conn {
	if _, tcp := c.(*net.TCPConn); tcp && runtime.GOOS == "linux" {
		return c
	}
	return &meter{Conn: c, opened: time.Now()}
}

type meter struct {
	net.Conn
	opened   time.Time
	lastRead atomic.Int64 // a time.Duration since opened
	bytes    atomic.Uint64
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p)
	if n > 0 {
		m.lastRead.Store(int64(time.Since(m.opened)))
		m.bytes.Add(uint64(n))
	}
	return n, err
}

func (m *meter) NetConn() net.Conn { return m.Conn }

func (s *Socket) traffic() (traffic, bool) {
	m := s.meter
	if m == nil {
		return s.kernelTraffic()
	}
	const unknown = math.MaxInt64
	last := m.opened.Add(time.Duration(m.lastRead.Load()))
	now := time.Now()
	return traffic{at: now, sinceIn: now.Sub(last), sinceOut: unknown, sinceAck: unknown, bytesIn: m.bytes.Load()}, true
}
