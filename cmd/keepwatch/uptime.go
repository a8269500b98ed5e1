package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
	_ "time/tzdata" // for --tz, on a system without time zones

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/calendar"
	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// An uptimeReport holds the flags of the command uptime.
type uptimeReport struct {
	listing[analysis.Uptime]
	group, by, month string
	zone             *time.Location // of the month; nil without one
}

func uptimeCommand() *cobra.Command {
	r := uptimeReport{listing: listing[analysis.Uptime]{columns: columns.Uptimes, which: "worst"}}
	cmd := &cobra.Command{
		Use:   "uptime [ID]",
		Short: "Show how much of the time devices were up, worst first or by group",
		Long: "Show the share of observed time in which devices were up, worst first, by default\n" +
			"over the last 7 days. Scheduled sleep counts as up, and the broker's downtime and\n" +
			"muted time are left out. The time from when a device was last heard until its\n" +
			"silence was noticed counts as down, and is also shown as uncertain. ID is a\n" +
			"client id, or a name in the inventory.\n\n" + timeHelp,
		Example: "  keepwatch uptime --group site-a\n  keepwatch uptime gw-07 --since 30d\n" +
			"  keepwatch uptime --by group --month last --tz Europe/Berlin",
		Args: cobra.MaximumNArgs(1),
		RunE: r.run,
	}
	r.addFlags(cmd)
	r.addWindowFlags(cmd)
	groupFlag(cmd, &r.group)
	choiceFlag(cmd, &r.by, "by", "give a row for each `UNIT` (default device)", []string{"device", "group"})
	cmd.Flags().StringVar(&r.month, "month", "", "cover this calendar `MONTH`: one such as 2027-01, or last, or this")
	parsedFlag(cmd, &r.zone, "tz", "the time `ZONE` of --month, such as Europe/Berlin (default UTC)", calendar.Zone)
	cmd.MarkFlagsMutuallyExclusive("month", "since")
	cmd.MarkFlagsMutuallyExclusive("month", "until")
	return cmd
}

func (r *uptimeReport) run(cmd *cobra.Command, args []string) error {
	byGroup := r.by == "group"
	switch {
	case len(args) > 0 && r.group != "":
		return errors.New("give an ID or --group, not both")
	case len(args) > 0 && byGroup:
		return errors.New("give an ID or --by group, not both")
	case byGroup && r.limit > 0:
		return errors.New("--by group lists every group, and takes no --limit; --group selects one")
	case r.zone != nil && r.month == "":
		return errors.New("--tz is the zone of --month; give that too, or put an offset in --since and --until")
	}
	if cmd.Flags().Changed("month") {
		var err error
		r.zone = cmp.Or(r.zone, time.UTC)
		r.window.Since, r.window.Until, err = calendar.Month(r.month, r.zone, time.Now())
		if err != nil {
			return fmt.Errorf("--month is %q: %w", r.month, err)
		}
	}
	switch {
	case len(args) > 0:
		return r.printDevice(cmd, args[0])
	case byGroup:
		return r.printGroups(cmd)
	}
	return r.printFleet(cmd)
}

func (r *uptimeReport) printDevice(cmd *cobra.Command, clientID string) error {
	var u analysis.Uptime
	err := r.print(cmd, "observed devices", func(ctx context.Context, s *storage.Store, _ int) report.Rows[analysis.Uptime] {
		var err error
		u, err = analysis.Of(s).Uptime(ctx, clientID, r.window)
		return rowsOf([]analysis.Uptime{u}, err)
	})
	if err != nil {
		return err
	}
	best, _ := u.BestShare()
	r.summarize(cmd, u.Window, fmt.Sprintf("observed for %s, and asleep for %s of that. %sThe broker was down for %s.",
		report.Millis(u.Observed()), report.Millis(u.Sleeping),
		describeUncertain(u.Uncertain.Milliseconds(), best)+describeMuted(u.Muted.Milliseconds()), report.Millis(u.BrokerDown)))
	r.warnOfPruning(cmd, u.PrunedBefore)
	return nil
}

func (r *uptimeReport) printFleet(cmd *cobra.Command) error {
	var f analysis.FleetUptime
	err := r.print(cmd, "observed devices", func(ctx context.Context, s *storage.Store, limit int) report.Rows[analysis.Uptime] {
		var err error
		f, err = analysis.Of(s).FleetUptime(ctx, analysis.FleetQuery{Window: r.window, Group: r.group, Limit: limit})
		return rowsOf(f.Worst, err)
	})
	if err == nil {
		r.summarizeFleet(cmd, f)
	}
	return err
}

func (r *uptimeReport) printGroups(cmd *cobra.Command) error {
	l := listing[columns.GroupRow]{columns: columns.GroupUptimes, db: r.db, window: r.window, format: r.format}
	if r.format == formatTable {
		l.columns = columns.GroupUptimeTable
	}
	if err := cmd.Flags().Set("limit", "0"); err != nil { // or a table would lose its total
		return err
	}
	var f analysis.FleetUptime
	err := l.print(cmd, "groups", func(ctx context.Context, s *storage.Store, _ int) report.Rows[columns.GroupRow] {
		var err error
		f, err = analysis.Of(s).FleetUptime(ctx, analysis.FleetQuery{Window: r.window, Group: r.group, Limit: 1})
		return rowsOf(columns.GroupRows(f, r.zone), err)
	})
	if err == nil {
		r.summarizeFleet(cmd, f)
	}
	return err
}

func (r *uptimeReport) summarizeFleet(cmd *cobra.Command, f analysis.FleetUptime) {
	best, observed := f.Total.BestShare()
	if f.Devices > 0 && !observed {
		r.summarize(cmd, f.Window, wording.Count(f.Devices, "device")+", muted throughout.")
	} else if observed {
		r.summarize(cmd, f.Window, fmt.Sprintf("%s, up for %s of the observed time, with %s. %sThe broker was down for %s.",
			wording.Count(int64(f.Devices), "device"), report.Share(f.Share), wording.Count(int64(f.Outages), "outage"),
			describeUncertain(f.Total.UncertainMs, best)+describeMuted(f.Total.MutedMs), report.Millis(f.BrokerDown)))
	}
	r.warnOfPruning(cmd, f.PrunedBefore)
}

// summarize puts text under a table, after the window that it is about.
func (r *uptimeReport) summarize(cmd *cobra.Command, w storage.Window, text string) {
	if r.format == formatTable {
		zone := cmp.Or(r.zone, time.UTC)
		cmd.Println()
		say(cmd.OutOrStdout(), "From %s to %s %s: %s", w.Since.In(zone).Format(time.DateTime), w.Until.In(zone).Format(time.DateTime), zone, text)
	}
}

func describeUncertain(ms int64, bestShare float64) string {
	if ms == 0 {
		return ""
	}
	return fmt.Sprintf("Of the downtime, %s is uncertain, since it passed before a silence was noticed; at best, uptime was %s. ",
		report.TotalMillis(ms), report.Share(bestShare))
}

func describeMuted(ms int64) string {
	if ms == 0 {
		return ""
	}
	return fmt.Sprintf("Another %s was muted, and counts as neither up nor down. ", report.TotalMillis(ms))
}

// warnOfPruning says that a window reaches into pruned time, unless before is zero.
// Under a table it is part of the report, so that it is not lost when that is saved.
func (l *listing[T]) warnOfPruning(cmd *cobra.Command, before time.Time) {
	if before.IsZero() {
		return
	}
	out := cmd.ErrOrStderr()
	if l.format == formatTable {
		out = cmd.OutOrStdout()
	}
	say(out, "History before %s has been pruned, so that part of the window is not covered.", utc(before))
}
