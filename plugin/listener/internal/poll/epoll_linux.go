package poll

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

type events [256]unix.EpollEvent

const (
	hungUp   = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR
	forReads = unix.EPOLLIN | unix.EPOLLRDHUP | unix.EPOLLET
)

// An epoll is an epoll instance that one goroutine at a time waits on.
type epoll struct {
	fd, wakeup int

	// Go's poller watches a second instance, which watches fd only when armed.
	// Watching fd itself, it would wake a thread for every packet.
	parking *os.File
	parked  syscall.RawConn
	armed   bool
	arm     func(parking uintptr) (done bool)
}

func newEpoll() (*epoll, error) {
	fd, err1 := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	parking, err2 := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	wakeup, err3 := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	err4 := unix.SetNonblock(parking, true) // which is what has Go poll it
	e := &epoll{fd: fd, wakeup: wakeup, parking: os.NewFile(uintptr(parking), "epoll")}
	e.arm = e.armOnce
	err := errors.Join(err1, err2, err3, err4, e.add(wakeup), unix.EpollCtl(parking, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{}))
	if err == nil {
		e.parked, err = e.parking.SyscallConn()
	}
	if err != nil {
		e.close()
		return nil, os.NewSyscallError("epoll", err)
	}
	return e, nil
}

func (e *epoll) add(fd int) error {
	return unix.EpollCtl(e.fd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: forReads, Fd: int32(fd)})
}

func (e *epoll) watchWrites(fd int) error {
	return unix.EpollCtl(e.fd, unix.EPOLL_CTL_MOD, fd, &unix.EpollEvent{Events: forReads | unix.EPOLLOUT, Fd: int32(fd)})
}

// wait returns what has happened, which can be nothing even if it blocks. It leaves
// the blocking to Go's poller: a wait in the kernel keeps Go's monitor thread busy.
func (e *epoll) wait(buf *events, block bool) []unix.EpollEvent {
	if block {
		_ = e.parked.Read(e.arm) // fails only once it is closed
	}
	return fired(e.fd, buf[:])
}

// armOnce is called before and after Go's poller waits.
func (e *epoll) armOnce(parking uintptr) (done bool) {
	if e.armed {
		fired(int(parking), make([]unix.EpollEvent, 1)) // which disarms it
	} else {
		_ = unix.EpollCtl(int(parking), unix.EPOLL_CTL_MOD, e.fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT})
	}
	e.armed = !e.armed
	return !e.armed
}

// wake ends a wait. Each write is an edge, so the counter never needs reading.
func (e *epoll) wake() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = transfer(unix.SYS_WRITE, e.wakeup, one[:])
}

func (e *epoll) close() {
	_ = errors.Join(e.parking.Close(), unix.Close(e.wakeup), unix.Close(e.fd))
}
