package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

func incidentsCommand() *cobra.Command {
	l := listing[analysis.Incident]{columns: columns.Incidents, which: "newest"}
	cmd := &cobra.Command{
		Use:   "incidents",
		Short: "List what struck many devices at once",
		Long: "List the devices of one group or address that went silent together, and the\n" +
			"broker's stalls, restarts and crashes. Newest first, by default of the last\n24 hours.\n\n" + timeHelp,
		Example: "  keepwatch incidents --since 7d",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var found []analysis.Incident
			err := l.print(cmd, "incidents", func(ctx context.Context, s *storage.Store, limit int) report.Rows[analysis.Incident] {
				var err error
				found, err = analysis.Of(s).Incidents(ctx, analysis.IncidentQuery{Window: l.window, Limit: limit})
				return rowsOf(found, err)
			})
			if err != nil || l.format != formatTable {
				return err
			}
			for i, inc := range found {
				if len(inc.Missing) > 0 && (l.limit == 0 || i < l.limit) {
					cmd.Println()
					say(cmd.OutOrStdout(), "%s: %s Not back: %s.", utc(inc.At), inc.Summary(), describeMissing(inc))
				}
			}
			return nil
		},
	}
	l.addFlags(cmd)
	l.addWindowFlags(cmd)
	return cmd
}

func describeMissing(inc analysis.Incident) string {
	var names []string
	for _, id := range inc.Missing[:min(len(inc.Missing), 5)] {
		names = append(names, report.Harmless(id))
	}
	text := strings.Join(names, ", ")
	if more := inc.Devices - inc.Returned - len(names); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}
