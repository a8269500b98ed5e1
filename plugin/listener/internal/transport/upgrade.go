package transport

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"syscall"

	"github.com/gorilla/websocket"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/proxy"
)

// maxRequestSize bounds the upgrade request, cookies and all.
const maxRequestSize = 64 << 10

// The upgrader only answers the request, so its buffers are as small as can be.
var upgrader = websocket.Upgrader{
	Subprotocols:    []string{"mqtt", "mqttv3.1"},
	ReadBufferSize:  1,
	WriteBufferPool: new(sync.Pool),
	CheckOrigin:     func(*http.Request) bool { return true },                // upgrade has
	Error:           func(http.ResponseWriter, *http.Request, int, error) {}, // upgrade will
}

// upgrade answers one HTTP request. It needs no http.Server, which would keep
// its buffers and bring its own timeouts and goroutines.
func upgrade(c net.Conn, config *Config) error {
	limited := &io.LimitedReader{R: c, N: maxRequestSize}
	in := bufio.NewReaderSize(limited, 512)
	r, err := http.ReadRequest(in)
	_, badHeader := errors.AsType[proxy.Error](err)
	switch {
	case err != nil && limited.N == 0:
		return reject(c, http.StatusRequestHeaderFieldsTooLarge, fmt.Errorf("the HTTP request is over %d bytes", maxRequestSize))
	case IsHangUp(err), badHeader:
		return err
	case err != nil: // it quotes the bytes, which may be a CONNECT with its password
		return reject(c, http.StatusBadRequest, errors.New("want an HTTP request for a WebSocket"))
	case !config.allows(r, c.LocalAddr()):
		return reject(c, http.StatusForbidden, fmt.Errorf("origin %.100q is not listed", r.Header.Get("Origin")))
	}
	if _, err := upgrader.Upgrade(hijacker{conn: c, in: in}, r, nil); err != nil {
		return reject(c, http.StatusBadRequest, err)
	}
	return nil
}

// reject sends why as an HTTP response, and returns it.
func reject(c net.Conn, status int, why error) error {
	body := why.Error() + "\n"
	_, _ = fmt.Fprintf(c, "HTTP/1.1 %d %s\r\nConnection: close\r\nSec-WebSocket-Version: 13\r\n"+
		"Content-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\nContent-Length: %d\r\n\r\n%s",
		status, http.StatusText(status), len(body), body)
	return why
}

// A hijacker is as much of a response as the upgrader uses.
type hijacker struct {
	http.ResponseWriter
	conn net.Conn
	in   *bufio.Reader
}

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return h.conn, bufio.NewReadWriter(h.in, bufio.NewWriterSize(h.conn, 1)), nil
}

// IsHangUp reports whether a handshake failed only because one side left, as a
// health check does.
func IsHangUp(err error) bool {
	_, isSocket := errors.AsType[syscall.Errno](err)
	return isSocket || slices.ContainsFunc(hangUps, func(e error) bool { return errors.Is(err, e) })
}

var hangUps = []error{io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe, net.ErrClosed}
