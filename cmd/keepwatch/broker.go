package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/keepwatch/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/auth"
	"github.com/keepwatch/keepwatch/plugin/listener"
	"github.com/keepwatch/keepwatch/plugin/locks"
	"github.com/keepwatch/keepwatch/plugin/metrics"
	"github.com/keepwatch/keepwatch/plugin/persist"
	"github.com/keepwatch/keepwatch/storage"
)

// stopPatience is how long after a stop has begun mochi is still waited for.
const stopPatience = 4 * time.Second

// sysInterval is the seconds between updates of $SYS, as in Mosquitto.
const sysInterval = 10

// A broker is mochi, its hooks, its listeners, HTTP and the audit, wired together.
type broker struct {
	config    *config.Config // once it runs, only reload may use this
	log       logs
	server    *mqtt.Server
	hook      plugin.Hook
	auth      auth.Hook
	trust     trust
	listeners []*listener.Listener
	web       web
	store     *storage.Store
	persisted *persist.Store // nil if no MQTT state is kept
	metrics   *metrics.Collector
	reloadOK  prometheus.Gauge
}

// startBroker reads every file and binds every port before it touches the audit.
func startBroker(ctx context.Context, cfg *config.Config, log logs) (*broker, error) {
	state, err := loadState(cfg, log)
	if err != nil {
		return nil, err
	}
	b := &broker{config: cfg, log: log, server: mqtt.New(&mqtt.Options{Logger: log.Logger, SysTopicResendInterval: sysInterval}), reloadOK: newReloadGauge()}
	b.trust.server, b.trust.kick = b.server, b.hook.Kick
	b.trust.configs.Store(&state.tls)
	b.web.apply(state)

	if err := b.web.listen(cfg.HTTP); err != nil {
		return nil, cfg.Blame("http.address", err)
	}
	if err = b.listen(); err == nil {
		b.store, err = openStore(ctx, cfg.DB, toCreate)
	}
	if err == nil {
		if err = b.run(state); err != nil {
			err = errors.Join(err, b.stop())
		}
	}
	if err != nil {
		b.web.listener.Close()
		for _, l := range b.listeners {
			l.Close()
		}
		return nil, err
	}
	return b, nil
}

func (b *broker) listen() error {
	for i, c := range b.config.Listeners {
		socket := c.Socket()
		if c.Secure() {
			socket.TLS = b.trust.serverConfig(c.Name)
		}
		l, err := listener.Listen(socket)
		if err != nil {
			return b.config.Blame(fmt.Sprintf("listeners[%d]", i), err)
		}
		b.listeners = append(b.listeners, l)
	}
	return nil
}

// run adds the hooks, keepwatch's first and storage last, and serves.
func (b *broker) run(state *state) error {
	opts := b.config.Hook(&b.auth)
	opts.Server, opts.Store, opts.OnEvent = b.server, b.store, b.log.event
	if err := b.server.AddHook(&b.hook, &opts); err != nil {
		return cmp.Or(errors.Unwrap(err), err) // without mochi's "failed initialising hook"
	}
	b.metrics = metrics.New(&b.hook)

	var err error
	if len(state.tls) > 0 {
		err = b.server.AddHook(&b.trust, nil)
	}
	err = errors.Join(err,
		listener.Attach(b.server, b.config.Limits.Listener(), b.listeners...),
		b.server.AddHook(&b.auth, &auth.Options{Server: b.server, Rules: state.auth}),
	)
	if err == nil && opts.Locks {
		err = b.server.AddHook(new(locks.Hook), &locks.Options{Manager: b.hook.Locks(), Sessions: &b.hook})
	}
	if file := b.config.StateFile(); err == nil && file != "" {
		b.persisted, err = persist.Open(b.server, string(file))
		err = b.config.Blame("persistence", err)
	}
	if err != nil {
		return err
	}
	b.web.serve(b.routes(), b.log.Logger)
	return listener.Serve(b.server)
}

// wait stops the broker when ctx ends, or HTTP fails.
func (b *broker) wait(ctx context.Context) (err error) {
	select {
	case <-ctx.Done():
	case err = <-b.web.failed:
	}
	return errors.Join(err, b.stop())
}

// stop ends every session and flushes the audit and the MQTT state.
func (b *broker) stop() error {
	impatient := time.After(stopPatience)
	b.web.stop()
	// The hook goes before mochi: it ends all sessions at one stroke, as
	// shutdown, and turns away those that are just arriving.
	err := b.hook.Stop()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_ = b.server.Close() // always nil
	}()
	select {
	case <-closed:
	case <-impatient:
		b.log.always.Warn("stopping before every connection has ended; some wills may not have been sent or saved")
	}
	if b.persisted != nil {
		err = errors.Join(err, b.persisted.Close())
	}
	return errors.Join(err, b.store.Close())
}
