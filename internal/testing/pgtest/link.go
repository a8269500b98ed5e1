package pgtest

import (
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Link is a way to a database that can be cut.
type Link struct {
	// URL leads to the database through the link.
	URL string

	// cuts is odd while the link is cut. A connection lasts until it changes.
	cuts atomic.Int64
}

// NewLink returns a link to the database at to, which lasts as long as the test.
func NewLink(t testing.TB, to string) *Link {
	t.Helper()
	u, err := url.Parse(to)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := u.Host
	u.Host = listener.Addr().String()
	l := &Link{URL: u.String()}

	var carriers sync.WaitGroup
	var conns []net.Conn
	accepted := make(chan struct{})
	go func() {
		defer close(accepted)
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			conns = append(conns, near)
			if cuts := l.cuts.Load(); cuts%2 == 0 {
				far, err := net.Dial("tcp", server)
				if err != nil {
					_ = near.Close()
					continue
				}
				conns = append(conns, far)
				carriers.Go(func() { l.carry(near, far, cuts) })
				carriers.Go(func() { l.carry(far, near, cuts) })
			}
		}
	}()
	t.Cleanup(func() {
		_ = listener.Close()
		<-accepted
		for _, c := range conns {
			_ = c.Close()
		}
		carriers.Wait()
	})
	return l
}

func (l *Link) carry(from, to net.Conn, cuts int64) {
	for buf := make([]byte, 32<<10); ; {
		n, err := from.Read(buf)
		if l.cuts.Load() != cuts {
			return
		}
		if _, failed := to.Write(buf[:n]); err != nil || failed != nil {
			_ = to.Close()
			return
		}
	}
}

// Cut loses all bytes from now on, and tells neither end: the worst that a network
// does. Connections stay dead after Mend.
func (l *Link) Cut() { l.cuts.Or(1) }

// Mend lets new connections through.
func (l *Link) Mend() { l.cuts.Add(l.cuts.Load() % 2) }
