package sqlitefile

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// sameInode does not ask for the file's times, as os.Stat does. Once they have been
// read, Linux gives the next write a new time, so the next flush has to write the
// inode too, and takes half as long again.
func (h Held) sameInode() bool {
	var now unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, h.path, 0, unix.STATX_INO, &now)
	was := h.info.Sys().(*syscall.Stat_t)
	return err == nil && now.Ino == was.Ino && unix.Mkdev(now.Dev_major, now.Dev_minor) == uint64(was.Dev) //nolint:unconvert // Dev has 32 bits on MIPS
}
