package poll

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// tcpOptions are set on a listener, and every socket inherits them for nothing.
var tcpOptions = map[int]int{
	unix.TCP_NODELAY: 1,
	// What waits stays in the queue, where it is shared and its progress shows.
	unix.TCP_NOTSENT_LOWAT: 128 << 10,
	// Probes, where they are on, find a dead peer in 150 s and not in hours.
	unix.TCP_KEEPIDLE: 15, unix.TCP_KEEPINTVL: 15, unix.TCP_KEEPCNT: 9,
}

// acceptBatch sockets are accepted before other handlers have a turn.
const acceptBatch = 64

type listener struct {
	file
	addr   net.Addr
	unlink func()

	poller *Poller
	admit  func(Socket)
	failed func(error)
}

// Native takes over a TCP or unix listener from package net, and closes l.
func Native(l net.Listener) (Listener, error) {
	defer l.Close()
	raw, err := l.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, err
	}
	n := &listener{addr: l.Addr(), unlink: func() {}}
	var dupErr error
	err = raw.Control(func(fd uintptr) { n.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err != nil || dupErr != nil {
		return nil, errors.Join(err, os.NewSyscallError("dup", dupErr))
	}
	if l, ok := l.(*net.UnixListener); ok {
		l.SetUnlinkOnClose(false)
		n.unlink = sync.OnceFunc(func() { _ = os.Remove(n.addr.String()) })
		return n, nil
	}
	for option, value := range tcpOptions {
		_ = unix.SetsockoptInt(n.fd, unix.IPPROTO_TCP, option, value) // it works without
	}
	return n, nil
}

func (l *listener) Serve(p *Poller, admit func(Socket), failed func(error)) error {
	loop, err := p.loop()
	if err != nil {
		return err
	}
	l.mu.Lock()
	l.loop, l.poller, l.admit, l.failed = loop, p, admit, failed
	l.mu.Unlock()
	return l.Start(l)
}

func (l *listener) Run() {
	for range acceptBatch {
		if !l.Arrived() { // an accept in vain costs the kernel a whole socket
			return
		}
		f, err := l.accept()
		switch {
		case err == nil:
			l.admit(f)
		case errors.Is(err, unix.EAGAIN), errors.Is(err, net.ErrClosed):
			return
		case !errors.Is(err, unix.ECONNABORTED):
			l.failed(os.NewSyscallError("accept", err))
			time.AfterFunc(acceptPause, l.Schedule)
			return
		}
	}
	l.Schedule()
}

func (l *listener) accept() (*file, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, net.ErrClosed
	}
	loop, err := l.poller.loop()
	if err != nil {
		return nil, err
	}
	// Package unix would make a second system call, to ask for the protocol.
	fd, from, err := syscall.Accept4(l.fd, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &file{fd: fd, loop: loop, remote: addrPort(from)}, nil
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Close() error {
	l.unlink()
	return l.file.Close()
}
