package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keepwatch/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/plugin/api"
	"github.com/keepwatch/keepwatch/plugin/auth"
)

// A state is all that a reload replaces. Whatever can fail happens in
// loadState, which check runs too, so apply changes everything or is not called.
type state struct {
	auth *auth.Rules
	tls  map[string]*tls.Config // by listener name

	tokens  []api.Token
	httpTLS *tls.Config
}

func loadState(cfg *config.Config, log logs) (s *state, err error) {
	s = &state{tls: map[string]*tls.Config{}}
	if s.auth, err = cfg.AuthRules(); err != nil {
		return nil, err
	}
	for i, l := range cfg.Listeners {
		if !l.Secure() {
			continue
		}
		if s.tls[l.Name], err = loadTLS(l.TLS, log); err != nil {
			return nil, cfg.Blame(fmt.Sprintf("listeners[%d].tls", i), err)
		}
	}
	if s.tokens, err = cfg.Tokens(); err != nil {
		return nil, err
	}
	if cfg.HTTP.Secure() {
		s.httpTLS, err = loadTLS(cfg.HTTP.TLS, log)
	} else if !cfg.HTTP.Local() {
		log.always.Warn("tokens will cross the network in the clear; set http.tls, unless a proxy does TLS", "address", cfg.HTTP.Address)
	}
	return s, cfg.Blame("http.tls", err)
}

func loadTLS(files config.TLS, log logs) (*tls.Config, error) {
	c, err := files.Load()
	if err != nil {
		return nil, err
	}
	// Not an error: devices without a clock take it, and other listeners must start.
	if expiry := c.Certificates[0].Leaf.NotAfter; time.Now().After(expiry) {
		log.always.Warn("a certificate has expired", "file", files.CertFile, "expired", utc(expiry))
	}
	return c, nil
}

// apply puts a state in force, and returns how many clients it no longer admits.
func (b *broker) apply(cfg *config.Config, s *state) (kicked int) {
	b.config = cfg
	b.log.level.Set(cfg.Log.Threshold())
	b.web.apply(s)
	for _, r := range append(b.trust.reload(s.tls), b.auth.Reload(s.auth)...) {
		if b.hook.Kick(r.ClientID) == nil {
			kicked++
			b.log.Warn("kicked a client that is no longer allowed", "client", r.ClientID, "reason", r.Reason)
		}
	}
	// Last, since it also offers subscribers the presence that the old ACL kept from them.
	_ = b.hook.SetRules(cfg.Rules.Hook()) // package config has validated them
	return kicked
}

func (b *broker) reloadOn(ctx context.Context, signals <-chan os.Signal, src config.Sources) {
	for await(ctx, signals) == nil {
		if err := b.reload(src); err != nil {
			b.reloadOK.Set(0)
			b.log.always.Error("reload failed; keeping all the old settings", "error", err)
		}
	}
}

func (b *broker) reload(src config.Sources) error {
	cfg, needRestart, err := b.config.Reload(src)
	if err != nil {
		return err
	}
	s, err := loadState(cfg, b.log)
	if err != nil {
		return err
	}
	kicked := b.apply(cfg, s)
	b.reloadOK.Set(1)
	if len(needRestart) > 0 {
		b.log.always.Warn("reloaded, but some changes need a restart", "kicked", kicked, "need_restart", strings.Join(needRestart, ", "))
	} else {
		b.log.always.Info("reloaded", "kicked", kicked)
	}
	return nil
}

func newReloadGauge() prometheus.Gauge {
	g := prometheus.NewGauge(prometheus.GaugeOpts{Name: "keepwatch_last_reload_successful", Help: "0 if the last reload failed, else 1."})
	g.Set(1)
	return g
}
