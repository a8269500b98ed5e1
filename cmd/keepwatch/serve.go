package main

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/storage"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the broker",
		Long: "Run the broker until SIGINT or SIGTERM. SIGHUP reloads credentials, certificates\n" +
			"and rules. Flags override KEEPWATCH_* variables, which override the config file.\n" +
			"Beyond loopback, clients must authenticate. Port 0 picks a free port.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return serve(cmd) },
	}
	serveFlags(cmd)
	return cmd
}

// serveFlags adds the flags that package config lays over the other settings.
func serveFlags(cmd *cobra.Command) {
	configFlags(cmd)
	cmd.Flags().String("mqtt", config.DefaultMQTT, "take MQTT over TCP at this `HOST:PORT`, in place of the config's listeners")
	cmd.Flags().String("http", config.DefaultHTTP, "serve /healthz and /metrics at this `HOST:PORT`")
	cmd.Flags().String("node", "", "this broker's `NAME` in the audit (default: the host name)")
	cmd.Flags().String("retention", "", "delete records older than this `DURATION`, such as 90d (default: keep all)")
}

func serve(cmd *cobra.Command) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP) // from now until exit, or one would kill

	src := sources(cmd)
	cfg, err := config.Load(src)
	if err != nil {
		return err
	}
	log := newLogs(cmd.ErrOrStderr(), cfg.Log)
	warnOfVariables(log.always, cfg)

	httpListener, err := net.Listen("tcp", cfg.HTTP.Address)
	if err != nil {
		return cfg.Blame("http.address", err)
	}
	defer httpListener.Close()
	b, err := startBroker(cfg, log)
	if err != nil {
		return err
	}
	web := &http.Server{Handler: routes(b), ReadTimeout: 10 * time.Second}
	defer web.Close()
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(httpListener) }()

	for _, l := range b.listeners {
		scheme := l.Protocol() + "://"
		if l.Protocol() == "tcp" {
			scheme = ""
		}
		cmd.Printf("MQTT    %s%s\n", scheme, l.Addr())
	}
	cmd.Printf("Health  http://%[1]s/healthz\nMetrics http://%[1]s/metrics\nAudit   %s\n", httpListener.Addr(), cfg.DB)

	// A reload may check many passwords, and shutdown does not wait for it.
	go b.reloadOn(cmd.Context(), hangups, src)
	select {
	case <-cmd.Context().Done():
	case err = <-failed:
	}
	return errors.Join(err, b.stop())
}

func routes(b *broker) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(b.metrics, b.reloadOK,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /healthz", healthz(b.hook.Health))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return mux
}

// healthz answers 503 while the audit cannot be written, and from the first
// lost record until the broker is restarted.
func healthz(health func() storage.Health) http.HandlerFunc {
	type audit struct {
		Queued int    `json:"queued"`
		LagMS  int64  `json:"lag_ms"`
		Lost   int64  `json:"lost_records"`
		Error  string `json:"error,omitempty"`
	}
	type answer struct {
		Status string `json:"status"`
		Audit  audit  `json:"audit"`
	}
	return func(w http.ResponseWriter, _ *http.Request) {
		h := health()
		a := answer{Status: "ok", Audit: audit{Queued: h.Queued, LagMS: h.Lag.Milliseconds(), Lost: h.Lost}}
		if h.Err != nil {
			a.Audit.Error = h.Err.Error()
		}
		w.Header().Set("Content-Type", "application/json")
		if h.Err != nil || h.Lost > 0 {
			a.Status = "degraded"
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(w).Encode(a) // fails only if the client has left
	}
}
