package main

import (
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/logging"
	"github.com/keepwatch/keepwatch/internal/when"
	"github.com/keepwatch/keepwatch/internal/wording"
)

const defaultDB = config.DefaultDB

// configFlags adds the flags by which every command finds its settings.
func configFlags(cmd *cobra.Command) {
	configFlag(cmd)
	cmd.Flags().String("db", defaultDB, "the audit's `DATABASE`: a SQLite file, or a postgres:// URL")
}

func configFlag(cmd *cobra.Command) {
	cmd.Flags().String("config", "", "read settings from this YAML `FILE` (default: $KEEPWATCH_CONFIG)")
	cobra.CheckErr(cmd.MarkFlagFilename("config", "yaml", "yml"))
}

// oneID is the Args of a command about one device.
func oneID(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return fmt.Errorf("%s takes one argument, a client ID; put -- before one that starts with a dash", cmd.Name())
	}
	return nil
}

// sources returns the environment, and the flags that were given.
func sources(cmd *cobra.Command) config.Sources {
	src := config.Sources{Env: os.Environ(), Flags: map[string]string{}}
	cmd.Flags().Visit(func(f *pflag.Flag) { src.Flags[f.Name] = f.Value.String() })
	return src
}

// dbFlag has *db name the audit by the time that the command runs.
func dbFlag(cmd *cobra.Command, db *config.Database) {
	configFlags(cmd)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		src := sources(cmd)
		if text := src.Flags["db"]; text != "" { // so that a broken config file does not lock anyone out
			return parseDB(db, "--db", text)
		}
		cfg, err := config.Load(src)
		if err != nil {
			return err
		}
		warnOfVariables(logging.New(cmd.ErrOrStderr(), cfg.Log).Always, cfg)
		*db = cfg.DB
		return nil
	}
}

// parseDB sets *db from the flag or argument called name. A flag cannot do that as
// it is parsed, since pflag's error would quote the password.
func parseDB(db *config.Database, name, text string) (err error) {
	*db, err = config.ParseDatabase(text)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func warnOfVariables(log *slog.Logger, cfg *config.Config) {
	for _, name := range cfg.UnknownVariables {
		log.Warn("ignoring a variable that names no setting; is it misspelt?", "variable", name)
	}
}

// parsedFlag adds a flag whose argument parse turns into *p.
func parsedFlag[T any](cmd *cobra.Command, p *T, name, usage string, parse func(string) (T, error)) {
	cmd.Flags().Func(name, usage, func(s string) (err error) {
		*p, err = parse(s)
		return err
	})
}

func timeFlag(cmd *cobra.Command, p *time.Time, name, usage string) {
	parsedFlag(cmd, p, name, usage, func(s string) (time.Time, error) {
		return when.Instant(s, time.Now())
	})
}

// choiceFlag adds a flag that takes, and completes to, one of choices.
func choiceFlag[T ~string](cmd *cobra.Command, p *T, name, usage string, choices []T) {
	words := make([]string, len(choices))
	for i, c := range choices {
		words[i] = string(c)
	}
	parsedFlag(cmd, p, name, usage+": "+wording.List(choices), func(s string) (T, error) { return wording.Choose(s, choices) })
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}
