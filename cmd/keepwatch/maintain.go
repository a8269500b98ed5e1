package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/database"
	"github.com/keepwatch/keepwatch/internal/when"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
)

func pruneCommand() *cobra.Command {
	var (
		db     config.Database
		before time.Time
	)
	cmd := &cobra.Command{
		Use:   "prune {--before TIME | --older-than DURATION}",
		Short: "Delete old records from the audit",
		Long: "Delete old records from the audit, in small batches, beside a running broker\n" +
			"or without one. Open sessions and held locks are never deleted.\n\n" + timeHelp,
		Example: "  keepwatch prune --older-than 90d\n  keepwatch prune --before 2026-01-01",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return prune(cmd, db, before) },
	}
	dbFlag(cmd, &db)
	timeFlag(cmd, &before, "before", "delete what ended before this `TIME`")
	parsedFlag(cmd, &before, "older-than", "delete what ended more than this `DURATION` ago", func(s string) (time.Time, error) {
		age, err := when.Duration(s)
		return time.Now().Add(-age), err
	})
	cmd.MarkFlagsOneRequired("before", "older-than")
	cmd.MarkFlagsMutuallyExclusive("before", "older-than")
	return cmd
}

func prune(cmd *cobra.Command, db config.Database, before time.Time) error {
	if before.After(time.Now()) { // more likely a mistyped year than a wish
		return fmt.Errorf("--before (%s) is in the future; to delete all that has ended, use --older-than 0", utc(before))
	}
	store, err := database.Open(cmd.Context(), db, database.Change)
	if err != nil {
		return err
	}
	defer store.Close()

	p := startProgress(cmd, "Deleting")
	pruned, err := store.Prune(cmd.Context(), before, func(n storage.Pruned) { p.rows.Store(n.Sessions + n.Timeouts + n.Stalls + n.Runs + n.Grants) })
	p.stop()
	if err == nil || pruned != (storage.Pruned{}) { // finished batches stay deleted
		cmd.Printf("%s from before %s.\n", describePruned(pruned), utc(before))
	}
	return err
}

func describePruned(p storage.Pruned) string {
	return fmt.Sprintf("Deleted %s, %s, %s, %s and %s", wording.Count(p.Sessions, "session"),
		wording.Count(p.Timeouts, "timeout"), wording.Count(p.Grants, "lock grant"), wording.Count(p.Stalls, "stall"), wording.Count(p.Runs, "run"))
}
