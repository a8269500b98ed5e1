package main

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/listeners"
)

// listenLoopback binds addr, unless other machines could reach it.
func listenLoopback(addr string) (net.Listener, error) {
	tcp, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, err
	}
	if !tcp.IP.IsLoopback() {
		return nil, fmt.Errorf("%q is not a loopback address, and this broker lets every client in; use 127.0.0.1:%d", addr, tcp.Port)
	}
	return net.Listen("tcp", tcp.String())
}

// A listener is mochi's, except that Close stops reading from its connections
// and waits for them to end. mochi's own way hangs on a socket that has not
// sent CONNECT, and can deadlock while clients come and go.
type listener struct {
	*listeners.Net
	open    context.Context
	cancel  context.CancelFunc
	serving sync.RWMutex // each connection holds a read lock while it lasts
}

func newListener(id string, ln net.Listener) *listener {
	open, cancel := context.WithCancel(context.Background())
	return &listener{Net: listeners.NewNet(id, ln), open: open, cancel: cancel}
}

func (l *listener) Serve(establish listeners.EstablishFn) {
	l.Net.Serve(func(id string, conn net.Conn) error {
		l.serving.RLock()
		defer l.serving.RUnlock()
		if l.open.Err() != nil {
			return conn.Close()
		}
		stop := context.AfterFunc(l.open, func() { _ = conn.SetReadDeadline(time.Now()) })
		defer stop()
		// mochi would log the error as a warning, but that a connection ends
		// is routine, and the audit says why.
		_ = establish(id, conn)
		return nil
	})
}

func (l *listener) Close(listeners.CloseFn) {
	l.Net.Close(func(string) {})
	l.cancel()
	l.serving.Lock()
	defer l.serving.Unlock()
}
