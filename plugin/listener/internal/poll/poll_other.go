//go:build !linux

package poll

import "net"

// A Poller has nothing to do on this system.
type Poller struct{}

// Close does nothing.
func (*Poller) Close() {}

// Native is [Portable] on this system.
func Native(l net.Listener) (Listener, error) { return Portable(l), nil }
