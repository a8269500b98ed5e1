// Embedder is a program outside the module. It fails unless the hook drops a
// silent device and the audit records that.
package main

import (
	"context"
	"io"
	"log"
	"net"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/listener"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// connect is the CONNECT of client "mute", with a keepalive of 1 s.
const connect = "\x10\x10\x00\x04MQTT\x04\x02\x00\x01\x00\x04mute"

func main() {
	store, err := sqlite.Open("embedder.db")
	must(err)
	defer store.Close()
	ln, err := listener.Listen(listener.Config{Address: "127.0.0.1:0"})
	must(err)
	server := mqtt.New(nil)
	must(server.AddHook(new(plugin.Hook), &plugin.Options{Server: server, Store: store}))
	must(server.AddHook(new(auth.AllowHook), nil))
	must(listener.Attach(server, listener.Limits{}, ln))
	must(listener.Serve(server))

	device, err := net.Dial("tcp", ln.Addr().String())
	must(err)
	must(device.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(device, connect)
	must(err)
	_, err = io.ReadAll(device)
	must(err)
	must(server.Close())

	for timeout, err := range store.Timeouts(context.Background(), storage.TimeoutQuery{ClientID: "mute"}) {
		must(err)
		log.Printf("%s was dropped after %s", timeout.ClientID, timeout.Silence)
		return
	}
	log.Fatal("the audit has no timeout")
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
