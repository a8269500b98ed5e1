//go:build linux

package main

import (
	"errors"
	"log/slog"
	"math"
	"net"
	"path/filepath"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/listeners"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/listener"
	"github.com/keepwatch/keepwatch/plugin/persist"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

func newServer() *mqtt.Server { return mqtt.New(&mqtt.Options{Logger: slog.New(slog.DiscardHandler)}) }

func newAudit() *storage.Store { return get(sqlite.Open(filepath.Join(tempDir(), "keepwatch.db"))) }

// runMochi serves on one of mochi's own listeners, until it is killed.
func runMochi(contender, scheme, address string) {
	server := newServer()
	if contender == hookAlone {
		must(server.AddHook(new(plugin.Hook), &plugin.Options{Server: server, Store: newAudit()}))
	}
	config := listeners.Config{ID: "bench", Address: address}
	if scheme == "tls" {
		config.TLSConfig = mqtttest.ServerTLS()
	}
	var l listeners.Listener = listeners.NewTCP(config)
	if scheme == "ws" {
		l = listeners.NewWebsocket(config)
	}
	must(errors.Join(server.AddHook(new(auth.AllowHook), nil), server.AddListener(l), server.Serve()))
	select {}
}

// embed serves l in this process, with the audit, presence, locks and persistence.
func embed(l net.Listener) *plugin.Hook {
	server, hook, access := newServer(), new(plugin.Hook), new(auth.AllowHook)
	must(errors.Join(
		server.AddHook(hook, &plugin.Options{Server: server, Store: newAudit(), Presence: &plugin.Presence{ACL: access}, Locks: true}),
		server.AddHook(access, nil),
		listener.Attach(server, listener.Limits{MaxConnections: math.MaxInt32}, get(listener.Over(listener.Config{ID: "memory"}, l))),
		persist.Attach(server, filepath.Join(tempDir(), "state.db")),
		listener.Serve(server),
	))
	return hook
}
