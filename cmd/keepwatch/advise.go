package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

func adviseCommand() *cobra.Command {
	l := listing[analysis.Advice]{columns: columns.Advice, which: "most pressing"}
	var group string
	cmd := &cobra.Command{
		Use:   "advise",
		Short: "Find keepalives that are set wrongly, and say what to set",
		Long: "Find the devices and groups whose keepalive is set wrongly, and say what to set.\n" +
			"Each device is judged by its latest ten sessions in the window.\n\n" + timeHelp,
		Example: "  keepwatch advise --group site-a --since 7d",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var found []analysis.Advice
			err := l.print(cmd, "advice", func(ctx context.Context, s *storage.Store, _ int) report.Rows[analysis.Advice] {
				var err error
				found, err = analysis.Of(s).Advise(ctx, analysis.AdviceQuery{Window: l.window, Group: group})
				return rowsOf(found, err)
			})
			if err != nil || l.format != formatTable {
				return err
			}
			for i, a := range found {
				if l.limit == 0 || i < l.limit {
					cmd.Println()
					say(cmd.OutOrStdout(), "%s: %s", a.Subject(), a.Evidence())
					say(cmd.OutOrStdout(), "%s", a.Remedy())
				}
			}
			return nil
		},
	}
	l.addFlags(cmd)
	l.addWindowFlags(cmd)
	cmd.Flags().StringVar(&group, "group", "", "only the devices of this `GROUP`")
	return cmd
}
