package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/broker"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/logging"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate the settings without starting the broker",
		Long: "Validate the settings that serve would use, and the certificates, password file,\n" +
			"ACL file and inventory that they name. It binds, creates and connects to nothing,\n" +
			"so it can run beside a broker.",
		Example: "  keepwatch check --config /etc/keepwatch/keepwatch.yaml",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return check(cmd) },
	}
	serveFlags(cmd)
	return cmd
}

func check(cmd *cobra.Command) error {
	cfg, err := config.Load(sources(cmd))
	if err != nil {
		return err
	}
	log := logging.New(cmd.ErrOrStderr(), cfg.Log)
	warnOfVariables(log.Always, cfg)

	if err := broker.Check(cfg, log); err != nil {
		return err
	}
	cmd.Printf("%s: OK\n", cmp.Or(cfg.File, "no config file"))
	printStateFile(cmd, cfg)
	return nil
}
