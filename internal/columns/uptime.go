package columns

import (
	"cmp"
	"time"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// Uptimes are the columns of one device's uptime.
var Uptimes = []report.Column[analysis.Uptime]{
	{Name: "client_id", Heading: "CLIENT",
		Value: func(u *analysis.Uptime) report.Value { return report.Text(u.ClientID) }},
	{Name: "group_name", Heading: "GROUP", Spare: true,
		Value: func(u *analysis.Uptime) report.Value { return report.Text(u.Group).If(u.Group != "") }},
	{Name: "share", Heading: "UPTIME",
		Value: func(u *analysis.Uptime) report.Value { return share(u.Share()) }},
	{Name: "outages", Heading: "OUTAGES",
		Value: func(u *analysis.Uptime) report.Value { return report.Int(int64(u.Outages)) }},
	{Name: "longest_outage_ms", Heading: "LONGEST",
		Value: func(u *analysis.Uptime) report.Value { return report.Millis(u.LongestOutage) }},
	{Name: "up_ms",
		Value: func(u *analysis.Uptime) report.Value { return report.Millis(u.Up) }},
	{Name: "sleeping_ms",
		Value: func(u *analysis.Uptime) report.Value { return report.Millis(u.Sleeping) }},
	{Name: "down_ms", Heading: "DOWN", Spare: true,
		Value: func(u *analysis.Uptime) report.Value { return report.Millis(u.Down) }},
	{Name: "broker_down_ms", Heading: "BROKER DOWN", Spare: true,
		Value: func(u *analysis.Uptime) report.Value { return report.Millis(u.BrokerDown) }},
	{Name: "unobserved_ms",
		Value: func(u *analysis.Uptime) report.Value { return report.Millis(u.Unobserved) }},
	{Name: "since_at",
		Value: func(u *analysis.Uptime) report.Value { return report.Time(u.Since) }},
	{Name: "until_at",
		Value: func(u *analysis.Uptime) report.Value { return report.Time(u.Until) }},
	{Name: "uncertain_ms", Heading: "UNCERTAIN", Spare: true,
		Value: func(u *analysis.Uptime) report.Value { return report.Millis(u.Uncertain) }},
	{Name: "best_share",
		Value: func(u *analysis.Uptime) report.Value { return share(u.BestShare()) }},
	{Name: "pruned_before",
		Value: func(u *analysis.Uptime) report.Value { return report.Time(u.PrunedBefore) }},
	name(func(u *analysis.Uptime) string { return u.Name }),
	{Name: "muted_ms", Heading: "MUTED", Spare: true,
		Value: func(u *analysis.Uptime) report.Value { return report.Millis(u.Muted) }},
}

func share(f float64, known bool) report.Value { return report.Share(f).If(known) }

// A GroupRow is a line of the report by group.
type GroupRow struct {
	analysis.GroupUptime
	isTotal bool
	fleet   *analysis.FleetUptime
	zone    *time.Location
}

// GroupRows returns the report on f, whose last line is the total. The zone is that
// of its month, or nil if the window is no month.
func GroupRows(f analysis.FleetUptime, zone *time.Location) []GroupRow {
	rows := make([]GroupRow, 0, len(f.Groups)+1)
	for _, g := range f.Groups {
		rows = append(rows, GroupRow{g, false, &f, zone})
	}
	return append(rows, GroupRow{analysis.GroupUptime{Totals: f.Total}, true, &f, zone})
}

// GroupUptimeTable is [GroupUptimes] for people, with a name for every line.
var GroupUptimeTable = append([]report.Column[GroupRow]{{Heading: "GROUP", Value: func(r *GroupRow) report.Value {
	if r.isTotal {
		return report.Text("Total")
	}
	return report.Text(cmp.Or(r.Group, "(no group)"))
}}}, GroupUptimes...)

// GroupUptimes are the columns of the report by group.
var GroupUptimes = []report.Column[GroupRow]{
	{Name: "scope", Value: func(r *GroupRow) report.Value {
		if r.isTotal {
			return report.Text("total")
		}
		return report.Text("group")
	}},
	{Name: "group_name",
		Value: func(r *GroupRow) report.Value { return report.Text(r.Group).If(r.Group != "") }},
	{Name: "devices", Heading: "DEVICES",
		Value: func(r *GroupRow) report.Value { return report.Int(int64(r.Devices)) }},
	{Name: "share", Heading: "UPTIME",
		Value: func(r *GroupRow) report.Value { return share(r.Share()) }},
	{Name: "best_share", Heading: "AT BEST",
		Value: func(r *GroupRow) report.Value { return share(r.BestShare()) }},
	{Name: "outages", Heading: "OUTAGES",
		Value: func(r *GroupRow) report.Value { return report.Int(int64(r.Outages)) }},
	{Name: "longest_outage_ms", Heading: "LONGEST", Spare: true,
		Value: func(r *GroupRow) report.Value { return report.Millis(r.LongestOutage) }},
	{Name: "up_ms",
		Value: func(r *GroupRow) report.Value { return report.TotalMillis(r.UpMs) }},
	{Name: "sleeping_ms",
		Value: func(r *GroupRow) report.Value { return report.TotalMillis(r.SleepingMs) }},
	{Name: "down_ms", Heading: "DOWN", Spare: true,
		Value: func(r *GroupRow) report.Value { return report.TotalMillis(r.DownMs) }},
	{Name: "uncertain_ms", Heading: "UNCERTAIN", Spare: true,
		Value: func(r *GroupRow) report.Value { return report.TotalMillis(r.UncertainMs) }},
	{Name: "broker_down_ms",
		Value: func(r *GroupRow) report.Value { return report.TotalMillis(r.BrokerDownMs) }},
	{Name: "since_at",
		Value: func(r *GroupRow) report.Value { return report.Time(r.fleet.Since) }},
	{Name: "until_at",
		Value: func(r *GroupRow) report.Value { return report.Time(r.fleet.Until) }},
	{Name: "time_zone",
		Value: func(r *GroupRow) report.Value { return report.Text(r.zone.String()).If(r.zone != nil) }},
	{Name: "pruned_before",
		Value: func(r *GroupRow) report.Value { return report.Time(r.fleet.PrunedBefore) }},
	{Name: "muted_ms", Heading: "MUTED", Spare: true,
		Value: func(r *GroupRow) report.Value { return report.TotalMillis(r.MutedMs) }},
}
