package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

const tallyHelp = `One row counts up to an hour of those that are alike, and matches a time range
that it reaches into. A mixed row counts those for which a storm left no rows.

` + timeHelp

func refusalsCommand() *cobra.Command {
	var (
		l = listing[storage.Refusal]{columns: columns.Refusals, which: "newest"}
		q storage.RefusalQuery
	)
	cmd := &cobra.Command{
		Use:     "refusals",
		Short:   "List connections that were refused, and why",
		Long:    "List connections that were refused, and why, newest first.\n\n" + tallyHelp,
		Example: "  keepwatch refusals --since 1h\n  keepwatch refusals --reason certificate --address 10.1.0.7",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return l.print(cmd, "refusals", func(ctx context.Context, s *storage.Store, limit int) report.Rows[storage.Refusal] {
				q.Since, q.Until, q.Limit = l.window.Since, l.window.Until, limit
				return s.Refusals(ctx, q)
			})
		},
	}
	l.addFlags(cmd)
	l.addWindowFlags(cmd)
	l.addClientFlag(cmd, &q.ClientID)
	cmd.Flags().StringVar(&q.Username, "user", "", "only those that gave this user `NAME`")
	cmd.Flags().StringVar(&q.Host, "address", "", "only those from this `IP` address")
	choiceFlag(cmd, &q.Reason, "reason", "only this `REASON`", storage.RefusalReasons())
	return cmd
}

func denialsCommand() *cobra.Command {
	var (
		l = listing[storage.Denial]{columns: columns.Denials, which: "newest"}
		q storage.DenialQuery
	)
	cmd := &cobra.Command{
		Use:     "denials",
		Short:   "List publishes that the ACL denied",
		Long:    "List publishes that the ACL denied, newest first.\n\n" + tallyHelp,
		Example: "  keepwatch denials --client gw-07",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return l.print(cmd, "denied publishes", func(ctx context.Context, s *storage.Store, limit int) report.Rows[storage.Denial] {
				q.Since, q.Until, q.Limit = l.window.Since, l.window.Until, limit
				return s.Denials(ctx, q)
			})
		},
	}
	l.addFlags(cmd)
	l.addWindowFlags(cmd)
	l.addClientFlag(cmd, &q.ClientID)
	return cmd
}
