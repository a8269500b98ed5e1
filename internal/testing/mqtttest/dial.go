package mqtttest

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io"
	"math/big"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"
)

// Certificate returns a self-signed certificate, good for a server at 127.0.0.1,
// for a client, and as its own authority. A name always gives the same key, so
// another process can make the certificate too.
func Certificate(name string) tls.Certificate {
	seed := make([]byte, ed25519.SeedSize)
	copy(seed, name)
	key := ed25519.NewKeyFromSeed(seed)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: name},
		NotAfter:     time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC),
		IPAddresses:  []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA:         true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		panic(err)
	}
	leaf, _ := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

// Trust returns a pool of one certificate.
func Trust(cert tls.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(cert.Leaf)
	return pool
}

// ServerTLS is the configuration of a server that Dial trusts.
var ServerTLS = sync.OnceValue(func() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{Certificate("broker")}}
})

// ClientTLS returns a configuration that trusts ServerTLS.
func ClientTLS() *tls.Config {
	return &tls.Config{
		ServerName: "127.0.0.1", RootCAs: Trust(ServerTLS().Certificates[0]),
		CurvePreferences: []tls.CurveID{tls.X25519}, // the quickest
	}
}

// Dial connects to a tcp://, tls://, ws://, wss:// or unix:// address.
func Dial(url string) (net.Conn, error) {
	scheme, address, _ := strings.Cut(url, "://")
	if scheme == "unix" {
		return net.Dial("unix", address)
	}
	socket, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	return Layer(socket, scheme)
}

// Layer puts the TLS and WebSocket that a scheme calls for on top of a socket.
func Layer(socket net.Conn, scheme string) (net.Conn, error) {
	conn := socket
	if scheme == "tls" || scheme == "wss" {
		conn = tls.Client(conn, ClientTLS())
	}
	if scheme != "ws" && scheme != "wss" {
		return conn, nil
	}
	dialer := websocket.Dialer{
		Subprotocols:   []string{"mqtt"},
		NetDialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	ws, _, err := dialer.Dial("ws://"+socket.RemoteAddr().String()+"/mqtt", nil)
	if err != nil {
		return nil, err
	}
	return &Websocket{Conn: conn, Frames: ws}, nil
}

// A Websocket carries a byte stream in binary messages.
type Websocket struct {
	net.Conn
	Frames  *websocket.Conn
	message io.Reader
}

func (w *Websocket) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		if w.message == nil {
			if _, w.message, err = w.Frames.NextReader(); err != nil {
				return 0, err
			}
		}
		if n, err = w.message.Read(p); errors.Is(err, io.EOF) {
			w.message, err = nil, nil
		}
	}
	return n, err
}

func (w *Websocket) Write(p []byte) (int, error) {
	return len(p), w.Frames.WriteMessage(websocket.BinaryMessage, p)
}

// NetConn returns the connection that carries the frames.
func (w *Websocket) NetConn() net.Conn { return w.Conn }

// Socket returns the TCP connection under a client.
func (c *Client) Socket() *net.TCPConn {
	conn := c.Conn
	for {
		layered, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			return conn.(*net.TCPConn)
		}
		conn = layered.NetConn()
	}
}

// Reset ends a TCP connection with a reset, as a crashed gateway would.
func (c *Client) Reset() {
	_ = c.Socket().SetLinger(0)
	_ = c.Socket().Close()
}
