// Fleet runs a broker with presence and one simulated device for each kind of
// trouble, and prints what keepwatch makes of them. It ends by itself.
//
//	go run ./examples/fleet
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strings"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/listener"
)

var rules = []plugin.Rule{
	{ClientID: "dashboard-*", Ignore: true},
	{ClientID: "meter-*", Group: "plant-room", PublishEvery: time.Second, Topic: "readings/#"},
	{ClientID: "battery-*", WakeEvery: time.Second},
	{ClientID: "legacy-*", MaxSilence: 2 * time.Second},
}

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	server := mqtt.New(&mqtt.Options{Logger: slog.New(slog.DiscardHandler)})
	hook, access := new(plugin.Hook), new(auth.AllowHook)
	tcp, err := listener.Listen(listener.Config{Address: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	err = errors.Join(
		server.AddHook(hook, &plugin.Options{
			Server:   server,
			Presence: &plugin.Presence{ACL: access, FlapDrops: 3},
			Rules:    rules,
			OnEvent:  func(e plugin.Event) { show(out, e) },
		}),
		server.AddHook(access, nil),
		listener.Attach(server, listener.Limits{}, tcp), listener.Serve(server),
	)
	if err != nil {
		return err
	}

	ctx, leave := context.WithCancel(context.Background())
	defer leave()
	err = simulate(ctx, tcp.Addr().String())
	return errors.Join(err, hook.Stop(), server.Close())
}

func show(out io.Writer, e plugin.Event) {
	d, ok := e.(plugin.PresenceChanged)
	if !ok {
		return
	}
	words := []string{string(d.State), string(d.Reason)}
	if d.Flapping {
		words = append(words, "flapping")
	}
	if d.RivalAddr != "" {
		words = append(words, "id_conflict with "+d.RivalAddr)
	}
	fmt.Fprintf(out, "%-14q %-10s %s\n", d.ClientID, d.Group, strings.Join(words, " "))
}
