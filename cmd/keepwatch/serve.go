package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/when"
	"github.com/keepwatch/keepwatch/storage"
)

type serveOptions struct {
	mqttAddr, httpAddr string
	brokerOptions
}

func serveCommand() *cobra.Command {
	var opts serveOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the broker",
		Long:  "Run the broker until SIGINT or SIGTERM. It lets every client in, so it takes\nMQTT connections on loopback only. Port 0 picks a free port.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return serve(cmd, opts) },
	}
	dbFlag(cmd, &opts.db)
	cmd.Flags().StringVar(&opts.mqttAddr, "mqtt", "127.0.0.1:1883", "take MQTT connections at this `HOST:PORT`")
	cmd.Flags().StringVar(&opts.httpAddr, "http", "127.0.0.1:8183", "serve /healthz at this `HOST:PORT`")
	cmd.Flags().StringVar(&opts.node, "node", "", "this broker's `NAME` in the audit (default: the host name)")
	parsedFlag(cmd, &opts.retention, "retention", "delete records older than this `DURATION`, such as 90d (default: keep all)", when.Duration)
	return cmd
}

func serve(cmd *cobra.Command, opts serveOptions) error {
	mqttListener, err := listenLoopback(opts.mqttAddr)
	if err != nil {
		return fmt.Errorf("--mqtt: %w", err)
	}
	defer mqttListener.Close()
	if opts.httpAddr == "" { // net.Listen would take it for every interface
		return errors.New("--http: want HOST:PORT")
	}
	httpListener, err := net.Listen("tcp", opts.httpAddr)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	defer httpListener.Close()

	opts.log = newLogger(cmd.ErrOrStderr())
	b, err := startBroker(newListener("tcp", mqttListener), opts.brokerOptions)
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.Handle("GET /healthz", healthz(b.hook.Health))
	web := &http.Server{
		Handler:     mux,
		ReadTimeout: 10 * time.Second,
	}
	defer web.Close()
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(httpListener) }()

	cmd.Printf("MQTT    %s\nHealth  http://%s/healthz\nAudit   %s\n", mqttListener.Addr(), httpListener.Addr(), opts.db)
	select {
	case <-cmd.Context().Done():
	case err = <-failed:
	}
	return errors.Join(err, b.stop())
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
