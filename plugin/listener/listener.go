// Package listener runs a mochi server's connections, over TCP or unix sockets,
// with or without TLS and WebSocket.
//
//	l, err := listener.Listen(listener.Config{Address: "127.0.0.1:1883"})
//	...
//	err = listener.Attach(server, listener.Limits{}, l)
//
// It takes the place of mochi's own loop: it reads and checks packets, keeps MQTT
// sessions, routes and delivers. The server's hooks are called as mochi calls them,
// and its inline API works as before. An idle client costs no goroutine on Linux,
// and a slow or hostile one harms no other. The keepwatch hook is not needed.
package listener

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/keepwatch/keepwatch/internal/subnet"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/poll"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/proxy"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/transport"
)

// Config describes one socket. TLS and WebSocket combine freely.
type Config struct {
	// ID names the listener in logs and in the audit, and must be unique in a
	// server. The default is its protocol: tcp, tls, ws, wss or unix.
	ID string

	// Address is host:port, or with Unix the path of a socket file. Port 0
	// picks a free one.
	Address string

	// Unix makes a socket file that only its owner and group can use. One that
	// nothing listens on any more is replaced.
	Unix bool

	// TLS, unless nil, is used as it is, for client certificates too.
	TLS *tls.Config

	// WebSocket carries MQTT in WebSocket messages, on any path.
	WebSocket bool

	// Origins are the web pages that may connect over WebSocket, such as
	// "https://app.example.com", or "*" for all. The default is no foreign one.
	Origins []string

	// ProxyProtocol lists the proxies that are believed. A connection from one of
	// them must begin with a PROXY header, version 1 or 2, and then has the client's
	// address. Any other peer is served as itself, and refused if it sends a header.
	ProxyProtocol []netip.Prefix
}

// Validate reports what is wrong with c, as far as that shows without binding.
func (c Config) Validate() error {
	if err := c.validateLayers(); err != nil {
		return err
	}
	switch {
	case c.Address == "":
		return errors.New("no address: want host:port, or the path of a unix socket")
	case c.Unix && (c.Address[0] == '@' || c.Address[0] == 0):
		return fmt.Errorf("%q is an abstract socket, which every user could connect to: give a file path", c.Address)
	case c.Unix:
		return nil
	}
	if _, _, err := net.SplitHostPort(c.Address); err != nil {
		return fmt.Errorf("want host:port: %w", err)
	}
	return nil
}

func (c Config) validateLayers() error {
	switch {
	case c.TLS != nil && len(c.TLS.Certificates) == 0 && c.TLS.GetCertificate == nil && c.TLS.GetConfigForClient == nil:
		return errors.New("the TLS configuration has no certificate")
	case len(c.Origins) > 0 && !c.WebSocket:
		return errors.New("origins apply only to WebSocket listeners")
	case len(c.ProxyProtocol) > 0 && c.Unix:
		return errors.New("the PROXY protocol applies only to listeners on TCP")
	}
	for _, p := range c.ProxyProtocol {
		if err := subnet.Check(p); err != nil {
			return fmt.Errorf("proxy %s: %w", p, err)
		}
	}
	for _, origin := range c.Origins {
		if err := transport.CheckOrigin(origin); err != nil {
			return err
		}
	}
	return nil
}

func (c Config) protocol() string {
	switch {
	case c.WebSocket && c.TLS != nil:
		return "wss"
	case c.WebSocket:
		return "ws"
	case c.TLS != nil:
		return "tls"
	case c.Unix:
		return "unix"
	}
	return "tcp"
}

// A Listener is a bound socket. Clients wait in the kernel's queue until it has
// been attached to a server, and that server serves.
type Listener struct {
	config  Config
	socket  poll.Listener
	proxies proxy.List
}

func newListener(c Config, socket poll.Listener) *Listener {
	l := &Listener{config: c, socket: socket}
	l.proxies.Set(c.ProxyProtocol)
	return l
}

// Listen binds a socket.
func Listen(c Config) (*Listener, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	bound, err := c.bind()
	if err != nil {
		return nil, err
	}
	socket, err := poll.Native(bound)
	if err != nil {
		return nil, err
	}
	return newListener(c, socket), nil
}

func (c Config) bind() (net.Listener, error) {
	if c.Unix {
		return listenUnix(c.Address)
	}
	// TCP's probes take four system calls, and few clients need them.
	return (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", c.Address)
}

// Over makes a Listener of any net.Listener, such as one of in-memory pipes, and
// ignores c's Address. Each of its connections takes a goroutine.
func Over(c Config, l net.Listener) (*Listener, error) {
	if err := c.validateLayers(); err != nil {
		return nil, err
	}
	return newListener(c, poll.Portable(l)), nil
}

// ID returns the listener's name.
func (l *Listener) ID() string { return cmp.Or(l.config.ID, l.Protocol()) }

// Protocol returns tcp, tls, ws, wss or unix.
func (l *Listener) Protocol() string { return l.config.protocol() }

// Addr returns the address that was bound.
func (l *Listener) Addr() net.Addr { return l.socket.Addr() }

// SetProxyProtocol replaces [Config.ProxyProtocol], at any time. Connections that
// have been accepted stay as they are.
func (l *Listener) SetProxyProtocol(proxies []netip.Prefix) error {
	c := l.config
	c.ProxyProtocol = proxies
	if err := c.validateLayers(); err != nil {
		return err
	}
	l.proxies.Set(proxies)
	return nil
}

// Close releases the socket, and leaves its connections alone. Closing the
// server ends both. Close may be called again, so it is safe to defer.
func (l *Listener) Close() error { return l.socket.Close() }
