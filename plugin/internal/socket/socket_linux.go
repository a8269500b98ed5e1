package socket

import (
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func (s *Socket) control(f func(fd uintptr)) {
	if s.sys != nil {
		_ = s.sys.Control(f) // fails once the socket is closed
	}
}

// A poller is a closure and its result. They are pooled because Room is on the
// packet path, which does not allocate.
type poller struct {
	fds [1]unix.PollFd
	run func(fd uintptr)
}

const closed = unix.POLLRDHUP | unix.POLLHUP | unix.POLLERR

var pollers = sync.Pool{New: func() any {
	p := new(poller)
	p.run = func(fd uintptr) {
		p.fds[0].Fd = int32(fd)
		_, _ = unix.Poll(p.fds[:], 0)
	}
	return p
}}

func (s *Socket) poll() readiness {
	p := pollers.Get().(*poller)
	defer pollers.Put(p)
	p.fds[0] = unix.PollFd{Events: unix.POLLIN | unix.POLLOUT | closed}
	s.control(p.run)
	ready := p.fds[0].Revents
	return readiness{
		readable: ready&(unix.POLLIN|closed) != 0,
		writable: ready&unix.POLLOUT != 0,
		closed:   ready&closed != 0,
	}
}

func (s *Socket) traffic() (t traffic, ok bool) {
	s.control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		ok = err == nil
		if ok {
			t = traffic{
				at:       time.Now(),
				sinceIn:  time.Duration(info.Last_data_recv) * time.Millisecond,
				sinceOut: time.Duration(info.Last_data_sent) * time.Millisecond,
				sinceAck: time.Duration(info.Last_ack_recv) * time.Millisecond,
				bytesIn:  info.Bytes_received,
			}
		}
	})
	return t, ok
}

// BindPrivately is a net.ListenConfig.Control with which a unix socket's file
// is its owner's alone from the start, whatever the umask.
func BindPrivately(_, _ string, c syscall.RawConn) (err error) {
	if err := c.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) }); err != nil {
		return err
	}
	return err
}
