package main

import (
	"cmp"
	"errors"
	"log/slog"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/listeners"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

type brokerOptions struct {
	db        string
	node      string
	retention time.Duration
	log       *slog.Logger
	onEvent   func(plugin.Event)
}

// A broker is mochi, the hook and the audit, wired together and running.
type broker struct {
	server *mqtt.Server
	hook   *plugin.Hook
	store  *storage.Store
}

// startBroker takes a listener that is already bound, so that a busy port
// fails before the audit is touched.
func startBroker(ln listeners.Listener, opts brokerOptions) (*broker, error) {
	store, err := sqlite.Open(opts.db)
	if err != nil {
		return nil, err
	}
	b := &broker{
		server: mqtt.New(&mqtt.Options{Logger: opts.log}),
		hook:   new(plugin.Hook),
		store:  store,
	}
	err = b.server.AddHook(b.hook, &plugin.Options{
		Server:    b.server,
		Store:     store,
		Node:      opts.node,
		Retention: opts.retention,
		OnEvent:   opts.onEvent,
	})
	if err != nil {
		store.Close()
		return nil, cmp.Or(errors.Unwrap(err), err) // without mochi's "failed initialising hook"
	}
	if err := errors.Join(b.server.AddHook(new(auth.AllowHook), nil), b.server.AddListener(ln), b.server.Serve()); err != nil {
		return nil, errors.Join(err, b.stop())
	}
	return b, nil
}

// stop ends every session and flushes the audit.
func (b *broker) stop() error {
	// The hook goes first: it ends all sessions at one stroke, as shutdown, and
	// turns away those that are just arriving.
	return errors.Join(b.hook.Stop(), b.server.Close(), b.store.Close())
}
