package poll

import (
	"net"
	"sync"

	"github.com/keepwatch/keepwatch/plugin/internal/socket"
)

// The portable reader waits with a small buffer, and doubles it while reads fill it.
const (
	smallRead = 64
	largeRead = 64 << 10
	// maxUnsent is how much Write takes at a time.
	maxUnsent = 64 << 10
)

// A portable is a [Socket] made of a net.Conn. One goroutine stays in its Read,
// and another is in its Write while there is something to send.
type portable struct {
	noDeadlines
	conn    net.Conn
	handler Handler
	drained chan struct{} // gets a token once unread is empty, or the socket closed

	mu                sync.Mutex
	unread, unsent    []byte
	readErr, writeErr error
	writing, closed   bool
	scheduled         bool
}

func newPortable(c net.Conn) *portable { return &portable{conn: c, drained: make(chan struct{}, 1)} }

func (s *portable) Start(h Handler) error {
	s.handler = h
	go s.receive()
	return nil
}

func (s *portable) receive() {
	for buf := make([]byte, smallRead); ; {
		n, err := s.conn.Read(buf)
		s.mu.Lock()
		s.unread, s.readErr = buf[:n], err
		closed := s.closed
		s.mu.Unlock()
		s.Schedule() // since handling here would leave this goroutine with a large stack
		if err != nil || closed {
			return
		}
		if n > 0 {
			<-s.drained
		}
		switch {
		case n == len(buf) && n < largeRead:
			buf = make([]byte, 2*n)
		case n < len(buf)/2 && len(buf) > smallRead:
			buf = make([]byte, smallRead)
		}
	}
}

func (s *portable) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return 0, net.ErrClosed
	case len(s.unread) == 0 && s.readErr != nil:
		return 0, s.readErr
	case len(s.unread) == 0:
		return 0, ErrWouldBlock
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	if len(s.unread) == 0 {
		s.signalDrained()
	}
	return n, nil
}

func (s *portable) signalDrained() {
	select {
	case s.drained <- struct{}{}:
	default:
	}
}

func (s *portable) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return 0, net.ErrClosed
	case s.writeErr != nil:
		return 0, s.writeErr
	}
	n := min(len(p), maxUnsent-len(s.unsent))
	s.unsent = append(s.unsent, p[:n]...)
	if !s.writing && n > 0 {
		s.writing = true
		go s.send()
	}
	return n, nil
}

func (s *portable) send() {
	// Small writes show the progress of a peer that reads slowly.
	const step = 4 << 10
	for more := true; more; {
		s.mu.Lock()
		chunk := s.unsent[:min(len(s.unsent), step)]
		s.mu.Unlock()
		_, err := s.conn.Write(chunk)

		s.mu.Lock()
		s.unsent, s.writeErr = s.unsent[len(chunk):], err
		if err != nil || len(s.unsent) == 0 {
			s.unsent, s.writing, more = nil, false, false
		}
		if s.closed && !more {
			_ = s.conn.Close()
		}
		s.mu.Unlock()
		s.Schedule()
	}
}

func (s *portable) Schedule() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.scheduled {
		s.scheduled = true
		go s.run()
	}
}

func (s *portable) run() {
	s.mu.Lock()
	s.scheduled = false
	s.mu.Unlock()
	s.handler.Run()
}

func (s *portable) Unread() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.unread) > 0 || s.readErr != nil
}

func (s *portable) Flushed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.writing
}

// Close leaves it to the writer, if there is one.
func (s *portable) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.signalDrained()
	if s.writing {
		return nil
	}
	return s.conn.Close()
}

func (s *portable) Abort() {
	sock := socket.Under(s.conn)
	sock.Abort()
	_ = s.Close()
}

func (s *portable) SetProbing(on bool) {
	sock := socket.Under(s.conn)
	sock.SetProbing(on)
}

func (s *portable) Arrived() bool        { return s.Unread() }
func (*portable) Refresh()               {}
func (s *portable) NetConn() net.Conn    { return s.conn }
func (s *portable) LocalAddr() net.Addr  { return s.conn.LocalAddr() }
func (s *portable) RemoteAddr() net.Addr { return s.conn.RemoteAddr() }
