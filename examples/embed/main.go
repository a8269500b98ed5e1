// Embed adds keepwatch to a mochi broker of your own.
//
//	go run ./examples/embed
//	mosquitto_sub -i gw-07 -k 5 -t hello   # then Ctrl-Z, to fall silent
//	sqlite3 embed.db 'select * from timeouts'
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/listener"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt)
	tcp, err := listener.Listen(listener.Config{Address: "127.0.0.1:1883"})
	if err != nil {
		log.Fatal(err)
	}
	if err := serve(ctx, tcp, "embed.db"); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, ln *listener.Listener, db string) error {
	store, err := sqlite.Open(db)
	if err != nil {
		return err
	}
	defer store.Close()

	server, hook := mqtt.New(nil), new(plugin.Hook)
	if err := server.AddHook(hook, &plugin.Options{Server: server, Store: store, OnEvent: onEvent}); err != nil {
		return err
	}
	if err := server.AddHook(new(auth.AllowHook), nil); err != nil {
		return err
	}
	if err := listener.Attach(server, listener.Limits{}, ln); err != nil {
		return err
	}

	if err := listener.Serve(server); err != nil {
		return err
	}
	<-ctx.Done()
	// Stop goes first, so that Close waits for no client that is just connecting.
	return errors.Join(hook.Stop(), server.Close())
}

func onEvent(e plugin.Event) {
	if t, ok := e.(plugin.TimedOut); ok {
		log.Printf("%q timed out, %s after its last %s", t.ClientID, t.Silence, t.LastPacket)
	}
}
