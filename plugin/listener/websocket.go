package listener

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"
)

// maxRequestSize bounds the upgrade request, cookies and all.
const maxRequestSize = 64 << 10

var upgrader = websocket.Upgrader{
	Subprotocols:    []string{"mqtt", "mqttv3.1"},
	ReadBufferSize:  256, // for frame headers; longer reads go past it
	WriteBufferPool: new(sync.Pool),
	CheckOrigin:     func(*http.Request) bool { return true },                // upgrade has
	Error:           func(http.ResponseWriter, *http.Request, int, error) {}, // upgrade will
}

// upgrade answers one HTTP request. It needs no http.Server, which would keep
// its buffers and bring its own timeouts and goroutines.
func upgrade(c net.Conn, config *Config) (*wsConn, error) {
	limited := &io.LimitedReader{R: c, N: maxRequestSize}
	in := bufio.NewReaderSize(limited, 512)
	r, err := http.ReadRequest(in)
	switch {
	case err != nil && limited.N == 0:
		return nil, reject(c, http.StatusRequestHeaderFieldsTooLarge, fmt.Errorf("the HTTP request is over %d bytes", maxRequestSize))
	case isHangUp(err):
		return nil, err
	case err != nil: // it quotes the bytes, which may be a CONNECT with its password
		return nil, reject(c, http.StatusBadRequest, errors.New("want an HTTP request for a WebSocket"))
	case !config.allows(r, c.LocalAddr()):
		return nil, reject(c, http.StatusForbidden, fmt.Errorf("origin %.100q is not listed", r.Header.Get("Origin")))
	}
	frames, err := upgrader.Upgrade(hijacker{conn: keepDeadlines{c}, in: in}, r, nil)
	if err != nil {
		return nil, reject(c, http.StatusBadRequest, err)
	}
	return &wsConn{Conn: c, frames: frames}, nil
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

// keepDeadlines stops gorilla from clearing the deadlines that others have set,
// which it does with every write.
type keepDeadlines struct{ net.Conn }

func (keepDeadlines) SetDeadline(time.Time) error      { return nil }
func (keepDeadlines) SetWriteDeadline(time.Time) error { return nil }

// A wsConn carries a byte stream in binary messages, whose boundaries mean
// nothing. [MQTT-6.0.0-2]
type wsConn struct {
	net.Conn
	frames  *websocket.Conn
	message io.Reader // nil between messages
}

var errTextMessage = errors.New("a WebSocket message is not binary") // [MQTT-6.0.0-1]

func (c *wsConn) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && len(p) > 0 {
		if c.message == nil {
			kind, message, err := c.frames.NextReader()
			if err != nil {
				return 0, err
			}
			if kind != websocket.BinaryMessage {
				return 0, errTextMessage
			}
			c.message = message
		}
		if n, err = c.message.Read(p); err == io.EOF {
			c.message, err = nil, nil
		}
	}
	return n, err
}

func (c *wsConn) Write(p []byte) (int, error) {
	if err := c.frames.WriteMessage(websocket.BinaryMessage, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close sends a close frame first, or a browser would report an error.
func (c *wsConn) Close() error {
	deadline := time.Now().Add(refusalPatience)
	_ = c.SetWriteDeadline(deadline)
	_ = c.frames.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""), deadline)
	return c.Conn.Close()
}

// NetConn returns the connection that carries the frames.
func (c *wsConn) NetConn() net.Conn { return c.Conn }

// WebSocket marks this layer for socket.Under.
func (*wsConn) WebSocket() {}

func isWebsocketClose(err error) bool {
	_, ok := errors.AsType[*websocket.CloseError](err)
	return ok
}
