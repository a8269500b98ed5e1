package mqtttest

import (
	"net"
	"sync"
)

// Pipes is a net.Listener whose connections are in memory. It needs no files, and
// works in a synctest bubble.
type Pipes struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

// NewPipes returns a listener.
func NewPipes() *Pipes {
	p := &Pipes{conns: make(chan net.Conn), closed: make(chan struct{})}
	p.close = sync.OnceFunc(func() { close(p.closed) })
	return p
}

// Dial returns a connection once it has been accepted. If the listener is
// closed, so is the connection's other end.
func (p *Pipes) Dial() net.Conn {
	near, far := net.Pipe()
	select {
	case p.conns <- far:
	case <-p.closed:
		far.Close()
	}
	return near
}

// Accept waits for a Dial.
func (p *Pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// Close leaves the accepted connections open.
func (p *Pipes) Close() error {
	p.close()
	return nil
}

// Addr returns the same address for every listener.
func (*Pipes) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "pipe"} }
