// Package proxy takes the header of the PROXY protocol, version 1 or 2, off the start of
// a socket, which then has the addresses that the header gave.
//
// Whether a header is expected follows from the peer's address alone, and never from
// what it sends. So neither a client nor a proxy can pass for the other.
package proxy

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/pires/go-proxyproto"

	"github.com/keepwatch/keepwatch/internal/subnet"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/poll"
)

// A List holds the subnets of the proxies that are believed. It is safe for concurrent
// use, and its zero value believes nobody.
type List struct {
	subnets atomic.Pointer[[]netip.Prefix]
}

// Set replaces the subnets.
func (l *List) Set(subnets []netip.Prefix) { l.subnets.Store(new(slices.Clone(subnets))) }

// Wrap returns a [Socket] if the peer of s is listed, and otherwise s itself.
func (l *List) Wrap(s poll.Socket) poll.Socket {
	subnets := l.subnets.Load()
	if subnets == nil || len(*subnets) == 0 {
		return s
	}
	peer := addrPort(s.RemoteAddr())
	if !slices.ContainsFunc(*subnets, func(p netip.Prefix) bool { return subnet.Contains(p, peer.Addr()) }) {
		return s
	}
	return &Socket{Socket: s}
}

// A Socket comes from a proxy. Its first Reads take the header, and fail with an [Error]
// if there is no good one.
type Socket struct {
	poll.Socket

	mu            sync.Mutex
	partial       []byte         // of a header that is not yet whole
	remote, local netip.AddrPort // not valid unless the header named a client
	pastHeader    bool
}

// Read returns what follows the header.
func (s *Socket) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.pastHeader {
		n, err := s.Socket.Read(p)
		if err != nil {
			return 0, err
		}
		rest, err := s.takeHeader(p[:n])
		if len(rest) > 0 || err != nil {
			return copy(p, rest), err // it fits, since it came in p
		}
	}
	return s.Socket.Read(p)
}

// takeHeader returns what is left of b once the header has had its part.
func (s *Socket) takeHeader(b []byte) (rest []byte, err error) {
	if s.partial != nil {
		b = append(s.partial, b...)
	}
	size, err := headerSize(b)
	if err != nil {
		return nil, err
	}
	if size == 0 {
		s.partial = append(s.partial[:0], b...)
		return nil, nil
	}
	h, err := parseHeader(b[:size])
	if err != nil {
		return nil, err
	}
	s.partial, s.pastHeader = nil, true
	s.believe(h)
	return b[size:], nil
}

func (s *Socket) believe(h *proxyproto.Header) {
	peer, source := addrPort(s.Socket.RemoteAddr()), addrPort(h.SourceAddr)
	if h.Command.IsLocal() || !source.IsValid() || source.Addr().IsUnspecified() || source == peer { // a check in version 1 names itself
		return
	}
	if source.Addr().IsLoopback() && !peer.Addr().IsLoopback() { // it is on the proxy's machine, and not on ours
		source = netip.AddrPortFrom(peer.Addr(), source.Port())
	}
	s.remote, s.local = source, addrPort(h.DestinationAddr)
}

// RemoteAddr returns the client's address, or the proxy's if it named no client.
func (s *Socket) RemoteAddr() net.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.remote.IsValid() {
		return s.Socket.RemoteAddr()
	}
	return net.TCPAddrFromAddrPort(s.remote)
}

// LocalAddr returns the address that the client connected to.
func (s *Socket) LocalAddr() net.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.local.IsValid() {
		return s.Socket.LocalAddr()
	}
	return net.TCPAddrFromAddrPort(s.local)
}

// SyscallConn is for asking the kernel about the connection to the proxy.
func (s *Socket) SyscallConn() (syscall.RawConn, error) {
	if c, ok := s.Socket.(syscall.Conn); ok {
		return c.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}

// InHeader reports whether s comes from a proxy, which has sent only a part of its header.
func InHeader(s poll.Socket) bool {
	proxied, ok := s.(*Socket)
	if !ok {
		return false
	}
	proxied.mu.Lock()
	defer proxied.mu.Unlock()
	return len(proxied.partial) > 0
}

// IsCheck reports whether s comes from a proxy whose header named no client, as that of
// a health check does.
func IsCheck(s poll.Socket) bool {
	proxied, ok := s.(*Socket)
	if !ok {
		return false
	}
	proxied.mu.Lock()
	defer proxied.mu.Unlock()
	return proxied.pastHeader && !proxied.remote.IsValid()
}

// addrPort returns a TCP address, with IPv4 in its own form. For any other kind, the
// result is not valid.
func addrPort(a net.Addr) netip.AddrPort {
	tcp, _ := a.(*net.TCPAddr)
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
}
