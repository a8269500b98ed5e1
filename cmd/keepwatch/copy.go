package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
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
	from, err := openStore(ctx, fromDB, toRead)
	if err != nil {
		return err
	}
	defer from.Close()
	_, statErr := os.Lstat(string(toDB))
	isNewFile := !toDB.Shared() && errors.Is(statErr, fs.ErrNotExist)
	to, err := openStore(ctx, toDB, toCreate)
	if err != nil {
		return err
	}
	rows, err := storage.Copy(ctx, from, to, p.rows.Store)
	closeErr := to.Close()
	p.stop()
	switch {
	case errors.Is(err, storage.ErrCopied):
		cmd.Printf("Nothing to copy: %s has all of %s, and brokers have carried on there.\n", to.Name(), from.Name())
	case err != nil && isNewFile: // or a broker would start on it, with no history and its tokens at 1
		return errors.Join(err, os.Remove(to.Name()))
	case err != nil:
		return err
	default:
		cmd.Printf("Copied %s from %s to %s.\n", count(rows, "row"), from.Name(), to.Name())
	}
	return closeErr
}

func backupCommand() *cobra.Command {
	var db config.Database
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy the audit to a new SQLite file, also while brokers write to it",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("backup takes one argument, the FILE to create")
			}
			if file, err := config.ParseDatabase(args[0]); err != nil || file.Shared() {
				return errors.New("backup takes the name of a FILE to create; --db says what to back up")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return backup(cmd, db, args[0]) },
	}
	dbFlag(cmd, &db)
	return cmd
}

func backup(cmd *cobra.Command, db config.Database, file string) error {
	ctx, p := cmd.Context(), startProgress(cmd, "Copying")
	defer p.stop()
	store, err := openStore(ctx, db, toRead)
	if err != nil {
		return err
	}
	defer store.Close()
	if !store.Shared() {
		err = sqlite.Backup(ctx, string(db), file)
	} else if err = snapshot(ctx, store, file, p.rows.Store); err != nil {
		err = fmt.Errorf("back up to %s: %w", file, err)
	}
	if p.stop(); err == nil {
		cmd.Printf("Copied %s to %s.\n", store.Name(), file)
	}
	return err
}

// snapshot writes from to a new file. It works in a directory beside that, so that
// neither SQLite's side files nor half a backup end up under the name.
func snapshot(ctx context.Context, from *storage.Store, file string, progress func(rows int64)) (err error) {
	reserved, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%w; choose a new name", fs.ErrExist)
	} else if err != nil {
		return err
	}
	reserved.Close()
	defer func() {
		if err != nil {
			err = errors.Join(err, os.Remove(file))
		}
	}()
	dir, err := os.MkdirTemp(filepath.Dir(file), "keepwatch-backup-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	to, err := sqlite.Open(filepath.Join(dir, "audit.db"))
	if err != nil {
		return err
	}
	_, err = storage.Snapshot(ctx, from, to, progress)
	if err = errors.Join(err, to.Close()); err != nil {
		return err
	}
	return os.Rename(to.Name(), file)
}
