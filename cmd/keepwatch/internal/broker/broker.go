// Package broker assembles the broker that keepwatch serve runs: mochi, the hooks,
// the listeners, HTTP and the audit. It starts, reloads and stops them in order.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/database"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/logging"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/plugin/auth"
	"github.com/keepwatch/keepwatch/plugin/listener"
	"github.com/keepwatch/keepwatch/plugin/locks"
	"github.com/keepwatch/keepwatch/plugin/metrics"
	"github.com/keepwatch/keepwatch/plugin/persist"
	"github.com/keepwatch/keepwatch/storage"
)

// stopTimeout is how long after a stop has begun mochi is still waited for.
const stopTimeout = 4 * time.Second

// sysInterval is the seconds between updates of $SYS, as in Mosquitto.
const sysInterval = 10

// A Broker is mochi, its hooks, its listeners, HTTP and the audit, wired together.
type Broker struct {
	config    *config.Config // once it runs, only reload may use this
	log       logging.Loggers
	server    *mqtt.Server
	hook      plugin.Hook
	auth      auth.Hook
	trust     trust
	listeners []*listener.Listener
	web       web
	store     *storage.Store
	persisted *persist.Store // nil if no MQTT state is kept
	alerter   *alert.Alerter // nil until the hooks have been added
	metrics   *metrics.Collector
	reloadOK  prometheus.Gauge
}

// Start reads every file and binds every port before it touches the audit.
func Start(ctx context.Context, cfg *config.Config, log logging.Loggers) (*Broker, error) {
	loaded, err := loadReloadable(cfg, log)
	if err != nil {
		return nil, err
	}
	b := &Broker{config: cfg, log: log, server: mqtt.New(&mqtt.Options{Logger: log.Logger, SysTopicResendInterval: sysInterval}), reloadOK: newReloadGauge()}
	b.trust.server, b.trust.kick = b.server, b.kickRevoked
	b.trust.configs.Store(&loaded.tls)
	b.web.apply(loaded)

	if err := b.web.listen(cfg.HTTP); err != nil {
		return nil, cfg.Blame("http.address", err)
	}
	err = b.listen()
	if err == nil {
		b.store, err = database.Open(ctx, cfg.DB, database.Create)
	}
	if err == nil {
		err = b.run(ctx, loaded)
		if err != nil {
			err = errors.Join(err, b.Stop())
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

func (b *Broker) listen() error {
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
func (b *Broker) run(ctx context.Context, loaded *reloadable) error {
	opts := b.config.Hook(&b.auth)
	opts.Server, opts.Store, opts.OnEvent, opts.Inventory = b.server, b.store, b.log.Event, loaded.inventory
	if err := b.server.AddHook(&b.hook, &opts); err != nil {
		return cmp.Or(errors.Unwrap(err), err) // without mochi's "failed initialising hook"
	}
	if err := b.forgetDemos(ctx); err != nil {
		return err
	}
	b.metrics = metrics.New(&b.hook)

	var err error
	if len(loaded.tls) > 0 {
		err = b.server.AddHook(&b.trust, nil)
	}
	err = errors.Join(err,
		listener.Attach(b.server, b.config.Limits.Listener(), b.listeners...),
		b.server.AddHook(&b.auth, &auth.Options{Server: b.server, Rules: loaded.auth}),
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
	if b.persisted != nil {
		loaded.alerts.Persistence = b.persisted.Err
	}
	loaded.alerts.Logger = b.log.Always
	b.alerter, err = alert.Start(&b.hook, loaded.alerts)
	if err != nil {
		return err
	}
	b.web.serve(b.routes(), b.log.Logger)
	return listener.Serve(b.server)
}

// Wait stops the broker when ctx ends, or HTTP fails.
func (b *Broker) Wait(ctx context.Context) (err error) {
	select {
	case <-ctx.Done():
	case err = <-b.web.failed:
	}
	return errors.Join(err, b.Stop())
}

// Stop ends every session and flushes the audit and the MQTT state.
func (b *Broker) Stop() error {
	timeout := time.After(stopTimeout)
	b.web.stop()
	var err error
	if b.alerter != nil { // while it can still record what it has not delivered
		err = b.alerter.Close()
	}
	// The hook goes before mochi: it ends all sessions at one stroke, as
	// shutdown, and turns away those that are just arriving.
	err = errors.Join(err, b.hook.Stop())
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_ = b.server.Close() // always nil
	}()
	select {
	case <-closed:
	case <-timeout:
		b.log.Always.Warn("stopping before every connection has ended; some wills may not have been sent or saved")
	}
	if b.persisted != nil {
		err = errors.Join(err, b.persisted.Close())
	}
	return errors.Join(err, b.store.Close())
}

// Hook returns the broker's keepwatch hook.
func (b *Broker) Hook() *plugin.Hook { return &b.hook }

// Listeners returns the MQTT listeners, in the order of the config.
func (b *Broker) Listeners() []*listener.Listener { return b.listeners }

// HTTPAddr returns the address at which HTTP is served.
func (b *Broker) HTTPAddr() net.Addr { return b.web.listener.Addr() }

// URL returns the root of the dashboard and the API, without a final slash.
func (b *Broker) URL() string { return b.web.url }

// Store returns the audit, which Stop closes.
func (b *Broker) Store() *storage.Store { return b.store }
