package poll

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// These system calls never block, so Go's scheduler is not told of them. Telling it
// wakes its monitor thread, which costs a quiet broker more than the packet does.

// transfer reads or writes a socket that does not block.
func transfer(call uintptr, fd int, p []byte) (int, error) {
	n, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// fired returns the events that an epoll instance has now.
func fired(epoll int, buf []unix.EpollEvent) []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), 0, 0, 0)
	if errno != 0 {
		return nil
	}
	return buf[:n]
}
