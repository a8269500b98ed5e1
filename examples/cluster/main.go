// Cluster starts two brokers on one PostgreSQL, moves a device from one to the
// other, and prints the presence that a subscriber on each of them sees.
//
//	createdb example
//	go run ./examples/cluster postgres:///example
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"slices"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/listener"
	"github.com/keepwatch/keepwatch/storage/postgres"
)

const deviceID = "truck-7"

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: cluster postgres://USER@HOST/DATABASE")
	}
	if err := run(context.Background(), os.Args[1], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var brokers []*broker
	for _, node := range []string{"north", "south"} {
		b := &broker{node: node, reports: make(chan report, 100)}
		defer func() { err = errors.Join(err, b.stop()) }()
		if err := b.start(ctx, url); err != nil {
			return err
		}
		brokers = append(brokers, b)
	}
	everyoneSees := func(want report) error {
		for _, b := range brokers {
			if err := b.await(ctx, want); err != nil {
				return err
			}
			fmt.Fprintf(out, "  a subscriber on %s sees it %s at %s\n", b.node, want.State, want.Node)
		}
		return nil
	}

	// It leaves its first connection open, as a device does whose link has dropped.
	var device paho.Client
	for _, b := range brokers {
		fmt.Fprintf(out, "%s connects to %s\n", deviceID, b.node)
		if device, err = b.connect(deviceID); err != nil {
			return err
		}
		if err := everyoneSees(report{"online", b.node}); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "%s disconnects\n", deviceID)
	device.Disconnect(1000)
	return everyoneSees(report{"offline", "south"})
}

// A report is the part of a presence message that matters here.
type report struct{ State, Node string }

// A broker would be a process on a machine of its own. It has one subscriber.
type broker struct {
	node, address string
	reports       chan report
	cleanups      []func() error
}

func (b *broker) start(ctx context.Context, url string) error {
	store, err := postgres.Open(ctx, url)
	if err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, store.Close)

	quiet := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	server, hook, allow := mqtt.New(&mqtt.Options{Logger: quiet}), new(plugin.Hook), new(auth.AllowHook)
	if err := server.AddHook(hook, &plugin.Options{Server: server, Store: store, Node: b.node, Presence: &plugin.Presence{ACL: allow}}); err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, server.Close, hook.Stop)

	tcp, err := listener.Listen(listener.Config{Address: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	if err := errors.Join(server.AddHook(allow, nil), listener.Attach(server, listener.Limits{}, tcp), listener.Serve(server)); err != nil {
		return err
	}
	b.address = tcp.Addr().String()
	return b.subscribe()
}

func (b *broker) stop() (err error) {
	for _, cleanup := range slices.Backward(b.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return err
}

func (b *broker) connect(id string) (paho.Client, error) {
	c := paho.NewClient(paho.NewClientOptions().AddBroker(b.address).SetClientID(id).SetAutoReconnect(false))
	return c, finish(c.Connect())
}

func (b *broker) subscribe() error {
	c, err := b.connect("") // a client without an id of its own is not a device
	if err != nil {
		return err
	}
	return finish(c.Subscribe("$keepwatch/devices/"+deviceID, 0, func(_ paho.Client, m paho.Message) {
		var r report
		if json.Unmarshal(m.Payload(), &r) == nil {
			b.reports <- r
		}
	}))
}

// await passes over other reports, such as what an earlier run left.
func (b *broker) await(ctx context.Context, want report) error {
	for {
		select {
		case got := <-b.reports:
			if got == want {
				return nil
			}
		case <-ctx.Done():
			return fmt.Errorf("%s never saw the device %s at %s: %w", b.node, want.State, want.Node, ctx.Err())
		}
	}
}

func finish(t paho.Token) error {
	t.Wait()
	return t.Error()
}
