package poll

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// A file is a descriptor in a loop, and the [Socket] made of it.
type file struct {
	noDeadlines
	fd      int
	loop    *loop
	handler Handler
	remote  netip.AddrPort // not valid for a unix socket

	// mu keeps the descriptor from being closed, and reused, during a call on it.
	mu             sync.Mutex
	closed, writes bool // writes: epoll reports room to write

	// epoll tells only of changes, so these remember what it has told.
	readable, hungUp atomic.Bool

	scheduled, admitted bool // guarded by the loop's mutex
}

func (f *file) announce(events uint32) {
	if events&hungUp != 0 {
		f.hungUp.Store(true)
	}
	if events&(unix.EPOLLIN|hungUp) != 0 {
		f.readable.Store(true)
	}
}

func (f *file) Start(h Handler) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return net.ErrClosed
	}
	f.handler = h
	return os.NewSyscallError("epoll_ctl", f.loop.add(f))
}

func (f *file) Schedule()       { f.loop.schedule(f) }
func (f *file) Unread() bool    { return f.readable.Load() }
func (f *file) Refresh()        { f.readable.Store(true) }
func (*file) Flushed() bool     { return true }
func (*file) NetConn() net.Conn { return nil }

func (f *file) Arrived() (arrived bool) {
	_ = f.Control(func(fd uintptr) {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		arrived = n > 0 // a signal gives -1, and only if nothing has arrived
	})
	return arrived
}

func (f *file) Read(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return 0, net.ErrClosed
	}
	if !f.readable.Swap(false) {
		return 0, ErrWouldBlock
	}
	n, err := transfer(unix.SYS_READ, f.fd, p)
	switch {
	case errors.Is(err, unix.EAGAIN):
		return 0, ErrWouldBlock
	case err != nil:
		f.readable.Store(true) // the end of the stream follows
		return 0, &net.OpError{Op: "read", Err: err}
	}
	// A short read has emptied the socket, but the end of the stream may follow.
	if n == len(p) || n == 0 || f.hungUp.Load() {
		f.readable.Store(true)
	}
	if n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (f *file) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return 0, net.ErrClosed
	}
	n, err := transfer(unix.SYS_WRITE, f.fd, p)
	if errors.Is(err, unix.EAGAIN) {
		n, err = 0, nil
	}
	if err == nil && n < len(p) && !f.writes {
		f.writes, err = true, f.loop.epoll.watchWrites(f.fd)
	}
	if err != nil {
		return 0, &net.OpError{Op: "write", Err: err}
	}
	return n, nil
}

func (f *file) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return nil
	}
	f.closed = true
	if f.loop != nil {
		f.loop.forget(f)
	}
	return unix.Close(f.fd)
}

func (f *file) Abort() {
	_ = f.Control(func(fd uintptr) {
		_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	})
	_ = f.Close()
}

func (f *file) SetProbing(on bool) {
	_ = f.Control(func(fd uintptr) {
		value := 0
		if on {
			value = 1
		}
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE, value) // the listener has set their pace
	})
}

// Control calls use with the descriptor, unless that has been closed.
func (f *file) Control(use func(fd uintptr)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return net.ErrClosed
	}
	use(uintptr(f.fd))
	return nil
}

// SyscallConn is for asking the kernel about the socket, and setting its options.
func (f *file) SyscallConn() (syscall.RawConn, error) { return controlOnly{f}, nil }

type controlOnly struct{ *file }

func (controlOnly) Read(func(uintptr) bool) error  { return errors.ErrUnsupported }
func (controlOnly) Write(func(uintptr) bool) error { return errors.ErrUnsupported }

func (f *file) RemoteAddr() net.Addr { return netAddr(f.remote) }

func (f *file) LocalAddr() net.Addr {
	var local syscall.Sockaddr
	_ = f.Control(func(fd uintptr) { local, _ = syscall.Getsockname(int(fd)) })
	return netAddr(addrPort(local))
}

func addrPort(sa syscall.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *syscall.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *syscall.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(sa.Addr).Unmap(), uint16(sa.Port))
	}
	return netip.AddrPort{}
}

func netAddr(a netip.AddrPort) net.Addr {
	if !a.IsValid() {
		return &net.UnixAddr{Net: "unix", Name: "@"} // as package net calls an unnamed one
	}
	return net.TCPAddrFromAddrPort(a)
}
