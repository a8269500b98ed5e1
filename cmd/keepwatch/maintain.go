package main

import (
	"fmt"
	"strings"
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
		dryRun bool
	)
	cmd := &cobra.Command{
		Use:   "prune {--before TIME | --older-than DURATION}",
		Short: "Delete old records from the audit",
		Long: "Delete old records from the audit, in small batches, beside a running broker\n" +
			"or without one. Open sessions and held locks are never deleted.\n\n" + timeHelp,
		Example: "  keepwatch prune --older-than 6mo --dry-run\n  keepwatch prune --before 2026-01-01",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return prune(cmd, db, before, dryRun) },
	}
	dbFlag(cmd, &db)
	parsedFlag(cmd, &before, "before", "delete what ended before this `TIME`", func(s string) (time.Time, error) {
		t, err := when.Instant(s, time.Now())
		if _, notAnAge := when.Duration(s); notAnAge == nil { // which must not be in minutes either
			_, err = when.Retention(s)
		}
		return t, err
	})
	parsedFlag(cmd, &before, "older-than", "delete what ended more than this `DURATION` ago", func(s string) (time.Time, error) {
		age, err := when.Retention(s)
		return time.Now().Add(-age), err
	})
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be deleted")
	cmd.MarkFlagsOneRequired("before", "older-than")
	cmd.MarkFlagsMutuallyExclusive("before", "older-than")
	return cmd
}

func prune(cmd *cobra.Command, db config.Database, before time.Time, dryRun bool) error {
	if before.After(time.Now()) { // more likely a mistyped year than a wish
		return fmt.Errorf("--before (%s) is in the future; to delete all that has ended, use --older-than 0", utc(before))
	}
	if dryRun {
		return previewPrune(cmd, db, before)
	}
	store, err := database.Open(cmd.Context(), db, database.Change)
	if err != nil {
		return err
	}
	defer store.Close()

	p := startProgress(cmd, "Deleting")
	pruned, err := store.Prune(cmd.Context(), before, func(n storage.Pruned) {
		p.rows.Store(n.Sessions + n.Timeouts + n.Stalls + n.Runs + n.Grants + n.Others)
	})
	p.stop()
	if err == nil || pruned != (storage.Pruned{}) { // finished batches stay deleted
		cmd.Printf("Deleted %s from before %s.\n", describePruned(pruned, ""), utc(before))
	}
	return err
}

func previewPrune(cmd *cobra.Command, db config.Database, before time.Time) error {
	store, err := database.Open(cmd.Context(), db, database.Read)
	if err != nil {
		return err
	}
	defer store.Close()
	expired, err := store.CountExpired(cmd.Context(), before)
	if err == nil {
		cmd.Printf("Would delete %s from before %s. Nothing has been changed.\n", describePruned(expired, "at most "), utc(before))
	}
	return err
}

// describePruned lists the counts, with a qualifier before that of the runs.
func describePruned(p storage.Pruned, qualifier string) string {
	counts := []string{
		wording.Count(p.Sessions, "session"), wording.Count(p.Timeouts, "timeout"), wording.Count(p.Grants, "lock grant"), wording.Count(p.Stalls, "stall"),
	}
	if p.Others > 0 {
		counts = append(counts, wording.Count(p.Others, "other record"))
	}
	if p.Runs == 0 {
		qualifier = ""
	}
	return fmt.Sprintf("%s and %s%s", strings.Join(counts, ", "), qualifier, wording.Count(p.Runs, "run"))
}
