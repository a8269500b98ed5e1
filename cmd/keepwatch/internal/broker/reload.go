package broker

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/logging"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/plugin/api"
	"github.com/keepwatch/keepwatch/plugin/auth"
	"github.com/keepwatch/keepwatch/plugin/inventory"
)

// A reloadable is all that a reload replaces. Whatever can fail happens in
// loadReloadable, which Check runs too, so apply changes everything or is not called.
type reloadable struct {
	inventory *inventory.Inventory // nil if none is set
	alerts    alert.Options

	auth *auth.Rules
	tls  map[string]*tls.Config // by listener name

	tokens  []api.Token
	httpTLS *tls.Config
}

func loadReloadable(cfg *config.Config, log logging.Loggers) (s *reloadable, err error) {
	s = &reloadable{tls: map[string]*tls.Config{}}
	s.auth, err = cfg.AuthRules()
	if err != nil {
		return nil, err
	}
	for i, l := range cfg.Listeners {
		if !l.Secure() {
			continue
		}
		s.tls[l.Name], err = loadTLS(l.TLS, log)
		if err != nil {
			return nil, cfg.Blame(fmt.Sprintf("listeners[%d].tls", i), err)
		}
	}
	s.inventory, err = cfg.LoadInventory()
	if err != nil {
		return nil, err
	}
	s.alerts, err = cfg.AlertOptions()
	if err != nil {
		return nil, err
	}
	s.tokens, err = cfg.Tokens()
	if err != nil {
		return nil, err
	}
	if cfg.HTTP.Secure() {
		s.httpTLS, err = loadTLS(cfg.HTTP.TLS, log)
	} else if !cfg.HTTP.Local() {
		log.Always.Warn("tokens will cross the network in the clear; set http.tls, unless a proxy does TLS", "address", cfg.HTTP.Address)
	}
	return s, cfg.Blame("http.tls", err)
}

func loadTLS(files config.TLS, log logging.Loggers) (*tls.Config, error) {
	c, err := files.Load()
	if err != nil {
		return nil, err
	}
	// Not an error: devices without a clock take it, and other listeners must start.
	if expiry := c.Certificates[0].Leaf.NotAfter; time.Now().After(expiry) {
		log.Always.Warn("a certificate has expired", "file", files.CertFile, "expired", expiry.UTC().Format(time.DateTime+" MST"))
	}
	return c, nil
}

// kickRevoked ends a client that a reload no longer admits, and tells the audit why.
func (b *Broker) kickRevoked(r auth.Revocation) error {
	return b.hook.As(plugin.Actor{Name: "reload", Reason: r.Reason.Error()}).Kick(r.ClientID)
}

// apply puts new settings in force, and returns how many clients it no longer admits.
func (b *Broker) apply(cfg *config.Config, s *reloadable) (kicked int) {
	b.config = cfg
	b.log.SetLevel(cfg.Log.Threshold())
	b.web.apply(s)
	for i, l := range b.listeners {
		_ = l.SetProxyProtocol(cfg.Listeners[i].Socket().ProxyProtocol) // package config has validated them
	}
	for _, r := range append(b.trust.reload(s.tls), b.auth.Reload(s.auth)...) {
		if err := b.kickRevoked(r); err == nil {
			kicked++
			b.log.Warn("kicked a client that is no longer allowed", "client", r.ClientID, "reason", r.Reason)
		}
	}
	_ = b.hook.SetKeepalive(cfg.Keepalive.Hook()) // package config has validated it
	// After the ACL, since it also offers subscribers the presence that the old ACL kept from them.
	_ = b.hook.Reload(cfg.Rules.Hook(), s.inventory) // package config has validated them
	_ = b.alerter.Reload(s.alerts)                   // likewise
	return kicked
}

// ReloadOn reads the settings from src again at each signal, until ctx ends.
func (b *Broker) ReloadOn(ctx context.Context, signals <-chan os.Signal, src config.Sources) {
	for {
		select {
		case <-signals:
		case <-ctx.Done():
			return
		}
		if err := b.reload(src); err != nil {
			b.reloadOK.Set(0)
			b.log.Always.Error("reload failed; keeping all the old settings", "error", err)
		}
	}
}

func (b *Broker) reload(src config.Sources) error {
	cfg, needRestart, err := b.config.Reload(src)
	if err != nil {
		return err
	}
	s, err := loadReloadable(cfg, b.log)
	if err != nil {
		return err
	}
	kicked := b.apply(cfg, s)
	b.reloadOK.Set(1)
	if len(needRestart) > 0 {
		b.log.Always.Warn("reloaded, but some changes need a restart", "kicked", kicked, "need_restart", strings.Join(needRestart, ", "))
	} else {
		b.log.Always.Info("reloaded", "kicked", kicked)
	}
	return nil
}

func newReloadGauge() prometheus.Gauge {
	g := prometheus.NewGauge(prometheus.GaugeOpts{Name: "keepwatch_last_reload_successful", Help: "0 if the last reload failed, else 1."})
	g.Set(1)
	return g
}
