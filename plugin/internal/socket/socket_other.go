//go:build !linux

package socket

func (s *Socket) poll() readiness { return readiness{} }

func (s *Socket) traffic() (traffic, bool) { return traffic{}, false }
