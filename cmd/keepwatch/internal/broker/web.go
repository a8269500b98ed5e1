package broker

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/plugin/api"
	"github.com/keepwatch/keepwatch/plugin/dashboard"
	"github.com/keepwatch/keepwatch/plugin/metrics"
	"github.com/keepwatch/keepwatch/storage"
)

// web is a broker's HTTP side.
type web struct {
	guard    api.Guard
	tls      atomic.Pointer[tls.Config]
	listener net.Listener
	url      string
	server   http.Server
	failed   chan error // has the error with which serving ended
}

func (w *web) listen(c config.HTTP) (err error) {
	w.listener, err = net.Listen("tcp", c.Address)
	if err != nil {
		return err
	}
	w.url = "http://" + w.listener.Addr().String()
	if c.Secure() {
		w.url = "https://" + w.listener.Addr().String()
		w.listener = tls.NewListener(w.listener, &tls.Config{
			GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return w.tls.Load(), nil },
		})
	}
	return nil
}

func (w *web) apply(s *reloadable) {
	_ = w.guard.SetTokens(s.tokens) // package config has validated them
	w.tls.Store(s.httpTLS)
}

// serve returns at once.
func (w *web) serve(routes http.Handler, logger *slog.Logger) {
	w.server.Handler, w.server.ErrorLog = routes, log.New(httpLog{logger}, "", 0)
	w.server.ReadTimeout, w.server.MaxHeaderBytes = 10*time.Second, 256<<10 // room for the longest client id, escaped
	w.failed = make(chan error, 1)
	go func() { w.failed <- w.server.Serve(w.listener) }()
}

// stop gives the requests under way, and those who wait for a lock, a moment to
// be answered.
func (w *web) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	_ = w.server.Shutdown(ctx)
	w.server.Close()
}

// httpLog gives all of net/http's complaints one message, so that they are throttled.
type httpLog struct{ *slog.Logger }

func (l httpLog) Write(line []byte) (int, error) {
	l.Warn("an HTTP connection failed", "error", strings.TrimSpace(string(line)))
	return len(line), nil
}

func (b *Broker) routes() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(b.metrics, metrics.Alerts(b.alerter.Health), b.reloadOK,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	incidents := metrics.NewIncidents(&b.hook, b.store)
	registry.MustRegister(incidents)
	b.web.server.RegisterOnShutdown(incidents.Close)

	var stateErr func() error
	if b.persisted != nil {
		stateErr = b.persisted.Err
		registry.MustRegister(metrics.Persistence(stateErr))
	}

	guard, mux := &b.web.guard, http.NewServeMux()
	mux.Handle("GET /healthz", healthz(b.hook.Health, stateErr, b.alerter.Health, b.store.Shared()))
	mux.Handle("GET /metrics", guard.Protect(api.ReadOnly, promhttp.HandlerFor(registry, promhttp.HandlerOpts{})))
	handler := api.New(api.Options{
		Hook: &b.hook, Store: b.store, Locks: b.hook.Locks(), Persistence: stateErr, Alerts: b.alerter.Health,
		MQTTAddr: b.plainAddr(), Guard: guard, Log: b.log.Always,
	})
	b.web.server.RegisterOnShutdown(handler.Close)
	mux.Handle(api.Prefix, handler)
	mux.Handle("/", guard.Public(dashboard.Handler()))
	return mux
}

// plainAddr returns the address of the first listener for plain MQTT, or nil.
func (b *Broker) plainAddr() net.Addr {
	for _, l := range b.listeners {
		if l.Protocol() == "tcp" {
			return l.Addr()
		}
	}
	return nil
}

// healthz says "degraded" while the audit cannot be written, and from the first
// lost record until the broker is restarted. That is a 503 unless the audit is
// shared: its outage strikes every broker at once, and a load balancer would take
// them all away from devices that they can still serve.
//
// It also says so while MQTT state cannot be written, always with a 503, since that
// file is this broker's alone. stateErr is nil if no state is kept.
//
// A receiver of alerts that fails makes it say so too, but is no cause for a 503: the
// devices are served as before.
//
// It asks for no token, so it leaves the error, which can name files, to the API
// and the log.
func healthz(health func() storage.Health, stateErr func() error, delivery func() alert.Health, shared bool) http.HandlerFunc {
	type audit struct {
		Queued  int   `json:"queued"`
		LagMS   int64 `json:"lag_ms"`
		Lost    int64 `json:"lost_records"`
		Failing bool  `json:"failing"`
	}
	type persistence struct {
		Failing bool `json:"failing"`
	}
	type alerts struct {
		Pending int  `json:"pending"`
		Failing bool `json:"failing"`
	}
	type answer struct {
		Status      string       `json:"status"`
		Audit       audit        `json:"audit"`
		Persistence *persistence `json:"persistence,omitempty"`
		Alerts      *alerts      `json:"alerts,omitempty"`
	}
	return func(w http.ResponseWriter, _ *http.Request) {
		h := health()
		a := answer{Status: "ok", Audit: audit{Queued: h.Queued, LagMS: h.Lag.Milliseconds(), Lost: h.Lost, Failing: h.Err != nil}}
		w.Header().Set("Content-Type", "application/json")
		stateFailing := stateErr != nil && stateErr() != nil
		if stateErr != nil {
			a.Persistence = &persistence{stateFailing}
		}
		d := delivery()
		if len(d.Receivers) > 0 {
			a.Alerts = &alerts{d.Pending(), d.Failing()}
		}
		if d.Failing() {
			a.Status = "degraded"
		}
		if h.Err != nil || h.Lost > 0 || stateFailing {
			a.Status = "degraded"
			if !shared || stateFailing {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}
		_ = json.NewEncoder(w).Encode(a) // fails only if the client has left
	}
}
