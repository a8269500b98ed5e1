package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/config"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate the settings without starting the broker",
		Long: "Validate the settings that serve would use, and the certificates, password file\n" +
			"and ACL file that they name. It binds, creates and connects to nothing, so it can\n" +
			"run beside a broker.",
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
	log := newLogs(cmd.ErrOrStderr(), cfg.Log)
	warnOfVariables(log.always, cfg)

	_, err = loadState(cfg, log)
	err = cmp.Or(err, cfg.Blame("db", checkStore(cfg.DB)), cfg.Blame("persistence", hasPlace(cfg.StateFile())))
	for i, l := range cfg.Listeners {
		err = cmp.Or(err, cfg.Blame(fmt.Sprintf("listeners[%d].path", i), hasPlace(l.Path)))
	}
	if err != nil {
		return err
	}
	cmd.Printf("%s: OK\n", cmp.Or(cfg.File, "no config file"))
	printStateFile(cmd, cfg)
	return nil
}

// hasPlace reports why there could be no file at path. An empty one passes.
func hasPlace(path config.Path) error {
	if info, err := os.Stat(string(path)); err == nil && info.IsDir() {
		return errors.New("want a file, not a directory")
	}
	dir := filepath.Dir(string(path))
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return fmt.Errorf("want a file in a directory that exists, and %s is not one", dir)
	}
	return nil
}
