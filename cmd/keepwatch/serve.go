package main

import (
	"cmp"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/broker"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/logging"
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
	cmd.Flags().String("http", config.DefaultHTTP, "serve the dashboard, the API, /healthz and /metrics at this `HOST:PORT`")
	cmd.Flags().String("node", "", "this broker's `NAME` in the audit, unique among those that share it (default: the host name)")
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
	log := logging.New(cmd.ErrOrStderr(), cfg.Log)
	warnOfVariables(log.Always, cfg)

	b, err := broker.Start(cmd.Context(), cfg, log)
	if err != nil {
		return err
	}
	printAddresses(cmd, b, cfg)

	// A reload may check many passwords, and shutdown does not wait for it.
	go b.ReloadOn(cmd.Context(), hangups, src)
	return b.Wait(cmd.Context())
}

func printAddresses(cmd *cobra.Command, b *broker.Broker, cfg *config.Config) {
	for _, l := range b.Listeners() {
		scheme := l.Protocol() + "://"
		if l.Protocol() == "tcp" {
			scheme = ""
		}
		cmd.Printf("MQTT      %s%s\n", scheme, l.Addr())
	}
	cmd.Printf("Dashboard %[1]s/\nHealth    %[1]s/healthz\nMetrics   %[1]s/metrics\nAudit     %s\n", b.URL(), b.Store().Name())
	printStateFile(cmd, cfg)
	if b.Store().Shared() {
		cmd.Printf("Node      %s\n", b.Hook().Node())
	}
}

func printStateFile(cmd *cobra.Command, cfg *config.Config) {
	cmd.Printf("State     %s\n", cmp.Or(cfg.StateFile(), "none: sessions and retained messages end with the broker"))
}
