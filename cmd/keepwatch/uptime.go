package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

func uptimeCommand() *cobra.Command {
	var (
		l     = listing[analysis.Uptime]{columns: columns.Uptimes, which: "worst"}
		group string
	)
	cmd := &cobra.Command{
		Use:   "uptime [ID]",
		Short: "Show how much of the time devices were up, worst first",
		Long: "Show the share of observed time in which devices were up, worst first, by default\n" +
			"over the last 7 days. Scheduled sleep counts as up, and the broker's downtime is\n" +
			"left out.\n\n" + timeHelp,
		Example: "  keepwatch uptime --group site-a\n  keepwatch uptime gw-07 --since 30d",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && group != "" {
				return errors.New("give an ID or --group, not both")
			}
			var summary string
			err := l.print(cmd, "observed devices", func(ctx context.Context, s *storage.Store, limit int) report.Rows[analysis.Uptime] {
				if len(args) > 0 {
					u, err := analysis.Of(s).Uptime(ctx, args[0], l.window)
					summary = fmt.Sprintf("%s: observed for %s, and asleep for %s of that. The broker was down for %s.",
						describeWindow(u.Window), report.Millis(u.Observed()), report.Millis(u.Sleeping), report.Millis(u.BrokerDown))
					return rowsOf([]analysis.Uptime{u}, err)
				}
				f, err := analysis.Of(s).FleetUptime(ctx, analysis.FleetQuery{Window: l.window, Group: group, Limit: limit})
				if f.Devices > 0 {
					summary = fmt.Sprintf("%s: %s, up for %s of the observed time, with %s. The broker was down for %s.", describeWindow(f.Window),
						wording.Count(int64(f.Devices), "device"), report.Share(f.Share), wording.Count(int64(f.Outages), "outage"), report.Millis(f.BrokerDown))
				}
				return rowsOf(f.Worst, err)
			})
			if err == nil && l.format == formatTable && summary != "" {
				cmd.Println()
				say(cmd.OutOrStdout(), "%s", summary)
			}
			return err
		},
	}
	l.addFlags(cmd)
	l.addWindowFlags(cmd)
	groupFlag(cmd, &group)
	return cmd
}

func describeWindow(w storage.Window) string {
	return fmt.Sprintf("From %s to %s", w.Since.UTC().Format(time.DateTime), utc(w.Until))
}
