//go:build !linux

package socket

func (s *Socket) poll() (readable, closed bool) { return false, false }

func (s *Socket) traffic() (traffic, bool) { return traffic{}, false }

// Room returns how many bytes can surely be written without blocking.
func (s *Socket) Room() int { return 0 }
