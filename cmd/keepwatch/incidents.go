package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/plugin/api"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

func incidentsCommand() *cobra.Command {
	var (
		l = listing[analysis.Incident]{columns: columns.Incidents, which: "first"}
		q analysis.IncidentQuery
	)
	cmd := &cobra.Command{
		Use:   "incidents",
		Short: "List what struck many devices at once",
		Long: "List the devices of one group or address that went silent together, and the\n" +
			"broker's stalls, restarts and crashes, by default of the last 24 hours. Open\n" +
			"incidents come first, however old. Each is as it stood at --until.\n\n" + timeHelp,
		Example: "  keepwatch incidents --since 7d --group site-a\n  keepwatch incidents --open",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var list analysis.IncidentList
			err := l.print(cmd, "incidents", func(ctx context.Context, s *storage.Store, limit int) report.Rows[analysis.Incident] {
				var err error
				q.Window, q.Limit = l.window, limit
				list, err = analysis.Of(s).ListIncidents(ctx, q)
				return rowsOf(list.Incidents, err)
			})
			if err != nil {
				return err
			}
			for i, inc := range list.Incidents {
				if l.format == formatTable && len(inc.Missing) > 0 && (l.limit == 0 || i < l.limit) {
					cmd.Println()
					say(cmd.OutOrStdout(), "%s: %s Not back: %s.", utc(inc.At), inc.Summary(), describeMissing(inc))
				}
			}
			l.warnOfPruning(cmd, list.PrunedBefore)
			return nil
		},
	}
	l.addFlags(cmd)
	l.addWindowFlags(cmd)
	groupFlag(cmd, &q.Group)
	cmd.Flags().BoolVar(&q.OpenOnly, "open", false, "only open incidents, those with the most devices missing first")
	cmd.AddCommand(showIncidentCommand(), closeIncidentCommand())
	return cmd
}

func showIncidentCommand() *cobra.Command {
	l := listing[analysis.IncidentDevice]{columns: columns.IncidentDevices, which: "first"}
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "List the devices of one incident, the missing ones first",
		Args:  oneIncident,
		RunE: func(cmd *cobra.Command, args []string) error {
			var r analysis.IncidentReport
			err := l.print(cmd, "devices of that incident", func(ctx context.Context, s *storage.Store, _ int) report.Rows[analysis.IncidentDevice] {
				var err error
				r, err = analysis.Of(s).Incident(ctx, args[0])
				return rowsOf(r.Struck, err)
			})
			if err != nil || l.format != formatTable {
				return err
			}
			state := "It is open."
			if !r.Open() {
				state = "It ended at " + utc(r.EndedAt) + "."
			}
			cmd.Println()
			say(cmd.OutOrStdout(), "%s: %s %s", utc(r.At), r.Summary(), state)
			return nil
		},
	}
	l.addFlags(cmd)
	return cmd
}

func closeIncidentCommand() *cobra.Command {
	const short = "End an open incident, although devices are still missing"
	cmd := &cobra.Command{
		Use:   "close ID",
		Short: short,
		Long:  short + ".\n" + remoteHelp,
		Args:  oneIncident,
		RunE: func(cmd *cobra.Command, args []string) error {
			err := askBroker(cmd, 0, func(ctx context.Context, c api.Client) error { return c.CloseIncident(ctx, args[0]) })
			if err == nil {
				cmd.Printf("Closed incident %s. Its devices keep their states.\n", report.Harmless(args[0]))
			}
			return err
		},
	}
	remoteFlags(cmd)
	return cmd
}

func oneIncident(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("incidents %s takes one argument, an ID that \"keepwatch incidents\" lists", cmd.Name())
	}
	return nil
}

func describeMissing(inc analysis.Incident) string {
	var names []string
	for _, id := range inc.Missing[:min(len(inc.Missing), 5)] {
		text := report.Harmless(id)
		if name := inc.Names[id]; name != "" {
			text += " (" + report.Harmless(name) + ")"
		}
		names = append(names, text)
	}
	text := strings.Join(names, ", ")
	if more := inc.MissingCount() - len(names); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}
