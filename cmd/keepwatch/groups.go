package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

func groupsCommand() *cobra.Command {
	l := listing[storage.GroupStatus]{columns: columns.Groups, which: "first"}
	cmd := &cobra.Command{
		Use:   "groups",
		Short: "Count each group's devices by state, most problems first",
		Long: "Count each group's devices by state, most problems first. The row without a\n" +
			"group counts the devices that are in none.",
		Example: "  keepwatch groups\n  keepwatch groups --format csv",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return l.print(cmd, "groups", func(ctx context.Context, s *storage.Store, _ int) report.Rows[storage.GroupStatus] {
				return rowsOf(s.Groups(ctx))
			})
		},
	}
	l.addFlags(cmd)
	return cmd
}
