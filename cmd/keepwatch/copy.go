package main

import (
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/database"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
)

func copyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "copy FROM TO",
		Short: "Move an audit to another database, with its locks and fencing tokens",
		Long: "Copy an audit to another database, so that brokers can carry on there with the\n" +
			"same history, devices, locks and fencing tokens. FROM and TO are each a SQLite\n" +
			"file or a postgres:// URL. Stop the brokers on FROM first. TO must be empty or\n" +
			"an earlier copy, so it is safe to run this again.",
		Example: "  keepwatch copy keepwatch.db postgres://keepwatch@db.example.com/keepwatch",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return errors.New("copy takes two arguments, FROM and TO, each a SQLite file or a postgres:// URL")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			var from, to config.Database
			if err := errors.Join(parseDB(&from, "FROM", args[0]), parseDB(&to, "TO", args[1])); err != nil {
				return err
			}
			return copyAudit(cmd, from, to)
		},
	}
}

func copyAudit(cmd *cobra.Command, fromDB, toDB config.Database) error {
	ctx, p := cmd.Context(), startProgress(cmd, "Copying")
	defer p.stop()
	from, err := database.Open(ctx, fromDB, database.Read)
	if err != nil {
		return err
	}
	defer from.Close()
	_, statErr := os.Lstat(string(toDB))
	isNewFile := !toDB.Shared() && errors.Is(statErr, fs.ErrNotExist)
	to, err := database.Open(ctx, toDB, database.Create)
	if err != nil {
		return err
	}
	rows, err := storage.Copy(ctx, from, to, p.rows.Store)
	closeErr := to.Close()
	p.stop()
	switch {
	case errors.Is(err, storage.ErrCopied):
		cmd.Printf("Nothing to copy: %s has all of %s, and brokers have carried on there.\n", to.Name(), from.Name())
	case err != nil && isNewFile: // or a broker would start on it, with no history and no held locks
		return errors.Join(err, os.Remove(to.Name()))
	case err != nil:
		return err
	default:
		cmd.Printf("Copied %s from %s to %s.\n", wording.Count(rows, "row"), from.Name(), to.Name())
	}
	return closeErr
}
