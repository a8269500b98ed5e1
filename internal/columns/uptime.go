package columns

import (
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
		Value: func(u *analysis.Uptime) report.Value { share, ok := u.Share(); return report.Share(share).If(ok) }},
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
}
