// Package simdevice simulates devices: real Paho clients, each behind a link
// that can be cut the way a radio fades, without either end being told.
package simdevice

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/packets"
	paho5 "github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"

	"github.com/keepwatch/keepwatch/storage"
)

// Options describe a device.
type Options struct {
	ID        string
	Protocol  storage.Protocol // default: MQTT 3.1.1
	Keepalive time.Duration    // whole seconds; default: none
}

// A Device is one connected client. It pings by itself and never reconnects.
type Device struct {
	link   *link
	client client
}

// client is what the two Paho libraries have in common.
type client interface {
	publish(topic, payload string) error
	disconnect() error
}

// Connect returns once the broker at addr has accepted the device. The device
// lives until its connection or ctx ends.
func Connect(ctx context.Context, addr string, opts Options) (*Device, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("connect %s: %w", opts.ID, err)
	}
	d := &Device{link: newLink(ctx, conn)}
	if opts.Protocol == storage.MQTT5 {
		d.client, err = connect5(ctx, d.link, opts)
	} else {
		d.client, err = connect3(d.link, opts)
	}
	if err != nil {
		d.link.Close()
		return nil, fmt.Errorf("connect %s: %w", opts.ID, err)
	}
	return d, nil
}

// Publish sends a message at QoS 0.
func (d *Device) Publish(topic, payload string) error { return d.client.publish(topic, payload) }

// Disconnect sends DISCONNECT and closes the connection.
func (d *Device) Disconnect() error { return d.client.disconnect() }

// FallSilent cuts the link: nothing more reaches the broker, not even a close.
func (d *Device) FallSilent() { d.link.cut.Store(true) }

// Done is closed when the client has seen its connection end.
func (d *Device) Done() <-chan struct{} { return d.link.done }

// A link is a connection whose outbound half can be cut.
type link struct {
	net.Conn
	cut     atomic.Bool
	done    chan struct{}
	destroy func() // closes Conn and done, once
}

func newLink(ctx context.Context, conn net.Conn) *link {
	l := &link{Conn: conn, done: make(chan struct{})}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	l.destroy = sync.OnceFunc(func() {
		stop()
		conn.Close()
		close(l.done)
	})
	return l
}

func (l *link) Write(p []byte) (int, error) {
	if l.cut.Load() {
		return len(p), nil
	}
	return l.Conn.Write(p)
}

// Close leaves a cut link open until the broker, or the context, ends it.
func (l *link) Close() error {
	if !l.cut.Load() {
		l.destroy()
		return nil
	}
	go func() {
		_, _ = io.Copy(io.Discard, l.Conn) // any error is the end we wait for
		l.destroy()
	}()
	return nil
}

type client3 struct{ paho3.Client }

func connect3(conn net.Conn, opts Options) (client, error) {
	c := paho3.NewClient(paho3.NewClientOptions().
		AddBroker("tcp://" + conn.RemoteAddr().String()).
		SetCustomOpenConnectionFn(func(*url.URL, paho3.ClientOptions) (net.Conn, error) { return conn, nil }).
		SetProtocolVersion(uint(cmp.Or(opts.Protocol, storage.MQTT311))).
		SetClientID(opts.ID).
		SetKeepAlive(opts.Keepalive).
		SetWriteTimeout(5 * time.Second). // or a publish that races with a close hangs for 30 s
		SetAutoReconnect(false))
	return client3{c}, wait(c.Connect())
}

func (c client3) publish(topic, payload string) error {
	return wait(c.Publish(topic, 0, false, payload))
}

func (c client3) disconnect() error {
	c.Disconnect(5000) // at most this many milliseconds for the packet to leave
	return nil
}

func wait(t paho3.Token) error {
	t.Wait()
	return t.Error()
}

type client5 struct{ *paho5.Client }

func connect5(ctx context.Context, conn net.Conn, opts Options) (client, error) {
	c := paho5.NewClient(paho5.ClientConfig{Conn: packets.NewThreadSafeConn(conn)})
	_, err := c.Connect(ctx, &paho5.Connect{
		ClientID:   opts.ID,
		KeepAlive:  uint16(opts.Keepalive / time.Second),
		CleanStart: true,
	})
	return client5{c}, err
}

func (c client5) publish(topic, payload string) error {
	_, err := c.Publish(context.Background(), &paho5.Publish{Topic: topic, Payload: []byte(payload)})
	return err
}

func (c client5) disconnect() error { return c.Disconnect(&paho5.Disconnect{}) }
