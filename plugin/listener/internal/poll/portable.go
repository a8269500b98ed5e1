package poll

import (
	"io"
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

// A portable is a [Socket] made of a net.Conn. One goroutine is in its Read while
// nothing is unread, and another is in its Write while there is something to send.
type portable struct {
	noDeadlines
	conn    net.Conn
	handler Handler

	mu                sync.Mutex
	buf               []byte // what the last read has put in it
	taken             int    // of buf
	unsent            []byte
	readErr, writeErr error
	writing, closed   bool
	scheduled         bool
}

func (s *portable) Start(h Handler) error {
	s.handler = h
	go s.receive(make([]byte, smallRead))
	return nil
}

// receive reads once. The next read is left to a new goroutine, since the handler
// leaves this one with a large stack.
func (s *portable) receive(buf []byte) {
	n, err := io.ReadAtLeast(s.conn, buf, 1)
	s.mu.Lock()
	s.buf, s.readErr = buf[:n], err
	s.mu.Unlock()
	s.handler.Run()
}

func (s *portable) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return 0, net.ErrClosed
	case s.readErr != nil:
		return 0, s.readErr
	case len(s.buf) == 0:
		return 0, ErrWouldBlock
	}
	n := copy(p, s.buf[s.taken:])
	s.taken += n
	if s.taken == len(s.buf) {
		go s.receive(nextBuffer(s.buf))
		s.buf, s.taken = nil, 0
	}
	return n, nil
}

// nextBuffer returns the buffer to read into after last.
func nextBuffer(last []byte) []byte {
	switch n, size := len(last), cap(last); {
	case n == size && n < largeRead:
		return make([]byte, 2*n)
	case n < size/2 && size > smallRead:
		return make([]byte, smallRead)
	}
	return last[:cap(last)]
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
	return len(s.buf) > 0 || s.readErr != nil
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
