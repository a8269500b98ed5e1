//go:build linux

package main

import (
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/listeners"

	"github.com/keepwatch/keepwatch/internal/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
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
	server, _ := newMochi(args[0], args[1])
	if role == "pipes" {
		must(server.Serve())
		onPipes(server, get(strconv.Atoi(args[2])))
		return
	}
	config := listeners.Config{ID: "bench", Address: args[3]}
	var l listeners.Listener
	switch args[2] {
	case "ws":
		l = listeners.NewWebsocket(config)
	case "tls":
		config.TLSConfig = mqtttest.ServerTLS()
		fallthrough
	default:
		l = listeners.NewTCP(config)
	}
	must(errors.Join(server.AddListener(l), server.Serve()))
	select {}
}

// newMochi returns one of the contenders that are mochi as a library.
func newMochi(contender, dir string) (*mqtt.Server, *plugin.Hook) {
	server, hook, access := mqtt.New(&mqtt.Options{Logger: slog.New(slog.DiscardHandler)}), new(plugin.Hook), new(auth.AllowHook)
	if contender == smallQueue || contender == embeddedAll {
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
