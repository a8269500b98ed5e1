package socket

import (
	"time"

	"golang.org/x/sys/unix"
)

// control runs f on the socket's descriptor and reports whether it succeeded.
func (s *Socket) control(f func(fd int) error) (ok bool) {
	if s.sys != nil {
		_ = s.sys.Control(func(fd uintptr) { ok = f(int(fd)) == nil })
	}
	return ok
}

func (s *Socket) poll() (readable, closed bool) {
	s.control(func(fd int) error {
		fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN | unix.POLLRDHUP}}
		_, err := unix.Poll(fds, 0)
		readable, closed = fds[0].Revents != 0, fds[0].Revents&^unix.POLLIN != 0
		return err
	})
	return readable, closed
}

func (s *Socket) traffic() (t traffic, ok bool) {
	ok = s.control(func(fd int) error {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err != nil {
			return err
		}
		t = traffic{
			at:          time.Now(),
			sinceIn:     time.Duration(info.Last_data_recv) * time.Millisecond,
			sinceOut:    time.Duration(info.Last_data_sent) * time.Millisecond,
			sinceAck:    time.Duration(info.Last_ack_recv) * time.Millisecond,
			bytesIn:     info.Bytes_received,
			segmentsIn:  info.Data_segs_in,
			segmentsOut: info.Data_segs_out,
		}
		return nil
	})
	return t, ok
}

// Room returns how many bytes can surely be written without blocking.
func (s *Socket) Room() (n int) {
	s.control(func(fd int) error {
		size, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
		if err != nil {
			return err
		}
		queued, err := unix.IoctlGetInt(fd, unix.SIOCOUTQ)
		if err == nil {
			// The kernel keeps half of the buffer for its own overhead, see
			// socket(7). Half of the rest is a margin.
			n = max(size/4-queued, 0)
		}
		return err
	})
	return n
}
