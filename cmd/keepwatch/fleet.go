package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

func devicesCommand() *cobra.Command {
	var (
		l = listing[storage.Device]{columns: columns.Devices, which: "first"}
		q storage.DeviceQuery
	)
	cmd := &cobra.Command{
		Use:   "devices",
		Short: "List each device's state, problems first",
		Long: "List each device's state, problems first. A problem is a device that is stale,\n" +
			"overdue, flapping, fought over, or offline without having said goodbye.",
		Example: "  keepwatch devices --problems\n  keepwatch devices --group site-a --state offline",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if l.format == formatTable {
				l.columns = withFlags(l.columns)
			}
			var (
				broker    storage.BrokerStatus
				connected bool
			)
			err := l.print(cmd, "devices", func(ctx context.Context, s *storage.Store, limit int) report.Rows[storage.Device] {
				q.Limit = limit
				page, err := s.Devices(ctx, q)
				if err == nil {
					broker, err = s.Broker(ctx)
				}
				connected = slices.ContainsFunc(page.Devices, func(d storage.Device) bool { return d.State.Connected() })
				return rowsOf(page.Devices, err)
			})
			switch {
			case err != nil:
			case !broker.Running && !broker.AliveAt.IsZero():
				say(cmd.ErrOrStderr(), "No broker is running, so nothing is known after %s.", utc(broker.AliveAt))
			case !connected || l.format != formatTable:
			case l.db.Shared():
				say(cmd.ErrOrStderr(), "Pings are not recorded, so a connected device was last heard at the time shown or later.")
			default:
				say(cmd.ErrOrStderr(), "For connected devices, the audit learns of packets up to a minute late.")
			}
			return err
		},
	}
	l.addFlags(cmd)
	cmd.Flags().BoolVar(&q.ProblemsOnly, "problems", false, "only the devices that need a look")
	choiceFlag(cmd, &q.State, "state", "only this `STATE`", storage.States())
	groupFlag(cmd, &q.Group)
	cmd.Flags().StringVar(&q.Search, "search", "", "only client ids that contain this `TEXT`, in either case")
	return cmd
}

func groupFlag(cmd *cobra.Command, p *string) {
	cmd.Flags().StringVar(p, "group", "", "only the devices of this `GROUP`")
}

// withFlags has a table's WHY show the flags too, which have columns only in exports.
func withFlags(all []report.Column[storage.Device]) []report.Column[storage.Device] {
	all = slices.Clone(all)
	why := slices.IndexFunc(all, func(c report.Column[storage.Device]) bool { return c.Name == "reason" })
	all[why].Value = func(d *storage.Device) report.Value {
		words := strings.Fields(string(d.Reason))
		if d.Flapping {
			words = append(words, "flapping")
		}
		if d.RivalAddr != "" {
			words = append(words, "id_conflict")
		}
		return report.Text(strings.Join(words, ", ")).If(len(words) > 0)
	}
	return all
}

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
