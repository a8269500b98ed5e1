package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

func actionsCommand() *cobra.Command {
	var (
		l = listing[storage.Action]{columns: columns.Actions, which: "newest"}
		q storage.ActionQuery
	)
	cmd := &cobra.Command{
		Use:     "actions",
		Short:   "List who kicked, forgot, revoked or changed what",
		Long:    "List who kicked, forgot, revoked or changed what, newest first.\n\n" + timeHelp,
		Example: "  keepwatch actions --client gw-07\n  keepwatch actions --actor token:ops --since 7d",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return l.print(cmd, "actions", func(ctx context.Context, s *storage.Store, limit int) report.Rows[storage.Action] {
				q.Since, q.Until, q.Limit = l.window.Since, l.window.Until, limit
				return s.Actions(ctx, q)
			})
		},
	}
	l.addFlags(cmd)
	l.addWindowFlags(cmd)
	l.addClientFlag(cmd, &q.ClientID)
	cmd.Flags().StringVar(&q.Target, "target", "", "only what was done to the client, lock or incident of this `NAME`")
	cmd.Flags().StringVar(&q.Actor, "actor", "", "only what this `ACTOR` did, such as token:ops")
	choiceFlag(cmd, &q.Kind, "action", "only this `ACTION`", storage.ActionKinds())
	return cmd
}
