//go:build linux

package main

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/listeners"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/listener"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// childEnv names the role of a process that is this program again.
const childEnv = "KEEPWATCH_BENCH_CHILD"

func self(role string, args ...string) *exec.Cmd {
	cmd := exec.Command(get(os.Executable()), args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), childEnv+"="+role), os.Stderr
	return cmd
}

func child(role string, args []string) {
	contender := args[0]
	server, _ := newMochi(contender, args[1])
	if role == "pipes" {
		onPipes(servePipes(contender, server), get(strconv.Atoi(args[2])))
		return
	}
	scheme, address := args[2], args[3]
	var secure *tls.Config
	if scheme == "tls" {
		secure = mqtttest.ServerTLS()
	}
	config := listeners.Config{ID: "bench", Address: address, TLSConfig: secure}
	switch {
	case onOurListener(contender):
		serveOn(server, get(listener.Listen(listener.Config{Address: address, TLS: secure, WebSocket: scheme == "ws"})))
	case scheme == "ws":
		must(errors.Join(server.AddListener(listeners.NewWebsocket(config)), server.Serve()))
	default:
		must(errors.Join(server.AddListener(listeners.NewTCP(config)), server.Serve()))
	}
	select {}
}

func onOurListener(contender string) bool {
	return contender == listenerAlone || contender == embeddedAll
}

func serveOn(server *mqtt.Server, sockets ...*listener.Listener) {
	must(listener.Attach(server, listener.Limits{}, sockets...))
	must(listener.Serve(server))
}

// servePipes has the server serve connections that are in memory.
func servePipes(contender string, server *mqtt.Server) *mqtttest.Pipes {
	pipes := mqtttest.NewPipes()
	if onOurListener(contender) {
		serveOn(server, get(listener.Over(listener.Config{ID: "pipe"}, pipes)))
	} else {
		must(errors.Join(server.AddListener(listeners.NewNet("pipe", pipes)), server.Serve()))
	}
	return pipes
}

// newMochi returns one of the contenders that are mochi as a library.
func newMochi(contender, dir string) (*mqtt.Server, *plugin.Hook) {
	server, hook, access := mqtt.New(&mqtt.Options{Logger: slog.New(slog.DiscardHandler)}), new(plugin.Hook), new(auth.AllowHook)
	if contender == smallQueue {
		server.Options.Capabilities.MaximumClientWritesPending = 1000
	}
	if contender == hookAlone || contender == embeddedAll {
		opts := &plugin.Options{Server: server, Store: get(sqlite.Open(filepath.Join(dir, "keepwatch.db")))}
		if contender == embeddedAll {
			opts.Presence, opts.Locks = &plugin.Presence{ACL: access}, true
		}
		must(server.AddHook(hook, opts))
	}
	must(server.AddHook(access, nil))
	return server, hook
}
