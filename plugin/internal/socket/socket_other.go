//go:build !linux

package socket

import "syscall"

func (s *Socket) poll() readiness { return readiness{} }

func (s *Socket) traffic() (traffic, bool) { return traffic{}, false }

// BindPrivately does nothing: only Linux can set the mode of a socket's file
// before it exists.
func BindPrivately(_, _ string, _ syscall.RawConn) error { return nil }
