package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/database"
	"github.com/keepwatch/keepwatch/plugin/persist"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

func backupCommand() *cobra.Command {
	var db config.Database
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy the audit and the MQTT state to new files, also while brokers run",
		Long: "Copy the audit to the new SQLite file FILE, and this broker's MQTT state to a file\n" +
			"beside it: for monday.db, that is monday.state.db. Brokers may be running.",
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
	cmd.Flags().String("node", "", "on PostgreSQL, the `NAME` of the broker whose MQTT state is copied")
	return cmd
}

// backup copies the audit first, which does not depend on the other settings.
func backup(cmd *cobra.Command, db config.Database, file string) error {
	dest := string(config.StateBeside(file))
	_, stateErr := os.Lstat(dest)
	if _, err := os.Lstat(file); err != nil && stateErr == nil { // or the two would pass for a pair
		return fmt.Errorf("back up to %s: %w; choose a new name", dest, fs.ErrExist)
	}
	if err := backupAudit(cmd, db, file); err != nil {
		return err
	}
	cfg, err := config.Load(sources(cmd))
	if err != nil {
		return fmt.Errorf("the MQTT state was not copied: %w", err)
	}
	if cfg.StateFile() == "" {
		return nil
	}
	err = persist.Backup(cmd.Context(), string(cfg.StateFile()), dest)
	if errors.Is(err, persist.ErrNoState) {
		cmd.Printf("There is no MQTT state to copy at %s.\n", cfg.StateFile())
		return nil
	}
	if err == nil {
		cmd.Printf("Copied %s to %s.\n", cfg.StateFile(), dest)
	}
	return err
}

func backupAudit(cmd *cobra.Command, db config.Database, file string) error {
	ctx, p := cmd.Context(), startProgress(cmd, "Copying")
	defer p.stop()
	store, err := database.Open(ctx, db, database.Read)
	if err != nil {
		return err
	}
	defer store.Close()
	if store.Shared() {
		err = snapshot(ctx, store, file, p.rows.Store)
		if err != nil {
			err = fmt.Errorf("back up to %s: %w", file, err)
		}
	} else {
		err = sqlite.Backup(ctx, string(db), file)
	}
	p.stop()
	if err == nil {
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
	err = errors.Join(err, to.Close())
	if err != nil {
		return err
	}
	return os.Rename(to.Name(), file)
}
