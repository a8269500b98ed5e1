package socket

import (
	"errors"
	"io"
	"net"
)

// IsLost reports whether err is how a read or a write fails when the connection has
// been closed, reset or cut.
func IsLost(err error) bool {
	_, isNet := errors.AsType[net.Error](err)
	return isNet || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe)
}
