package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

func timeoutsCommand() *cobra.Command {
	var (
		l      = listing[storage.Timeout]{columns: columns.Timeouts, which: "newest"}
		follow bool
		q      storage.TimeoutQuery
	)
	cmd := &cobra.Command{
		Use:     "timeouts",
		Short:   "List silences that outlasted their limit",
		Long:    "List silences that outlasted their limit, newest first.\n\n" + timeHelp,
		Example: "  keepwatch timeouts --since 1h\n  keepwatch timeouts --client gw-07 --format csv",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			q.Since, q.Until = l.window.Since, l.window.Until
			if follow {
				return followTimeouts(cmd, &l, q)
			}
			return l.print(cmd, "timeouts", func(ctx context.Context, s *storage.Store, limit int) report.Rows[storage.Timeout] {
				q.Limit = limit
				return s.Timeouts(ctx, q)
			})
		},
	}
	l.addFlags(cmd)
	l.addWindowFlags(cmd)
	l.addClientFlag(cmd, &q.ClientID)
	groupFlag(cmd, &q.Group)
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "print the latest, oldest first, and then each new one")
	cmd.MarkFlagsMutuallyExclusive("follow", "until")
	choiceFlag(cmd, &q.Kind, "kind", "only this `KIND`", storage.TimeoutKinds())
	return cmd
}

func sessionsCommand() *cobra.Command {
	var (
		l = listing[storage.Session]{columns: columns.Sessions, which: "newest"}
		q storage.SessionQuery
	)
	cmd := &cobra.Command{
		Use:   "sessions",
		Short: "List connections and why each ended",
		Long: "List connections and why each ended, newest first. A session matches a time\n" +
			"range if it was open at any moment of it.\n\n" + timeHelp,
		Example: "  keepwatch sessions --open\n  keepwatch sessions --reason taken_over --since 7d",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			anyOpen := false
			err := l.print(cmd, "sessions", func(ctx context.Context, s *storage.Store, limit int) report.Rows[storage.Session] {
				q.Since, q.Until, q.Limit = l.window.Since, l.window.Until, limit
				return func(yield func(storage.Session, error) bool) {
					s.Sessions(ctx, q)(func(s storage.Session, err error) bool {
						anyOpen = anyOpen || s.EndReason == ""
						return yield(s, err)
					})
				}
			})
			if err == nil && anyOpen && l.format == formatTable && l.db.Shared() {
				say(cmd.ErrOrStderr(), "Pings are not recorded, so the audit learns when a session was last seen only as it ends.")
			}
			return err
		},
	}
	l.addFlags(cmd)
	l.addWindowFlags(cmd)
	l.addClientFlag(cmd, &q.ClientID)
	groupFlag(cmd, &q.Group)
	choiceFlag(cmd, &q.Reason, "reason", "only this end `REASON`", storage.EndReasons())
	cmd.Flags().BoolVar(&q.OpenOnly, "open", false, "only sessions that have not ended")
	cmd.MarkFlagsMutuallyExclusive("reason", "open")
	return cmd
}
