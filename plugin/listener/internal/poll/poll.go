// Package poll waits for many sockets at once, and says when each can be used.
//
// On Linux a few goroutines wait on epoll for all of them, and an idle socket has
// neither a goroutine nor a buffer. Elsewhere, and for a net.Conn that is no
// socket, a goroutine for each does the waiting behind the same interface.
package poll

import (
	"errors"
	"net"
	"time"
)

// A Handler is what uses a socket.
type Handler interface {
	// Run does what can be done without waiting for the socket. It may be called
	// needlessly, and while an earlier call has yet to return. If it blocks, other
	// sockets are delayed by a few milliseconds at most.
	Run()
}

// A Socket is a connection that never blocks, and is safe for concurrent use. Read
// returns [ErrWouldBlock] when nothing has come, and Write returns a short count
// without an error when no more fits. The handler then runs once that has changed.
// Deadlines do nothing.
type Socket interface {
	net.Conn

	// Start sets the handler. It comes before all else but Close.
	Start(Handler) error
	// Schedule has the handler run soon, on another goroutine.
	Schedule()
	// Unread reports whether Read is known to have something.
	Unread() bool
	// Arrived is Unread, but asks the system, which may know before the poller does.
	Arrived() bool
	// Refresh has the next Read look for bytes even if none have been announced.
	Refresh()
	// Flushed reports whether the system has all that Write has taken.
	Flushed() bool
	// Abort is Close, and discards what has not been sent.
	Abort()
	// SetProbing turns TCP's keepalive probes on or off.
	SetProbing(on bool)
	// NetConn returns what the socket is made of, or nil.
	NetConn() net.Conn
}

// ErrWouldBlock is a temporary net.Error, after which crypto/tls can read on.
var ErrWouldBlock net.Error = wouldBlock{}

type wouldBlock struct{}

func (wouldBlock) Error() string   { return "nothing to read yet" }
func (wouldBlock) Timeout() bool   { return true }
func (wouldBlock) Temporary() bool { return true }

type noDeadlines struct{}

func (noDeadlines) SetDeadline(time.Time) error      { return nil }
func (noDeadlines) SetReadDeadline(time.Time) error  { return nil }
func (noDeadlines) SetWriteDeadline(time.Time) error { return nil }

// A Listener accepts sockets.
type Listener interface {
	// Serve passes each new socket to admit, and each failure to failed, after which
	// it tries again. Neither may block. It does not itself block.
	Serve(p *Poller, admit func(Socket), failed func(error)) error
	Addr() net.Addr
	// Close may be called more than once.
	Close() error
}

// acceptPause follows a failed accept, for which no signal says when to retry.
const acceptPause = 20 * time.Millisecond

// Portable returns a listener whose sockets are each waited for by a goroutine.
func Portable(l net.Listener) Listener { return portableListener{l} }

type portableListener struct{ net.Listener }

func (l portableListener) Serve(_ *Poller, admit func(Socket), failed func(error)) error {
	var accept func()
	accept = func() {
		c, err := l.Accept()
		for ; err == nil; c, err = l.Accept() {
			admit(&portable{conn: c})
		}
		if !errors.Is(err, net.ErrClosed) {
			failed(err)
			time.AfterFunc(acceptPause, accept)
		}
	}
	go accept()
	return nil
}

func (l portableListener) Close() error {
	if err := l.Listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
