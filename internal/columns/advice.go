package columns

import (
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// maxAdviceIDs is how many of a group's devices a row names.
const maxAdviceIDs = 100

// Advice are the columns of a piece of advice.
var Advice = []report.Column[analysis.Advice]{
	{Name: "kind", Heading: "KIND",
		Value: func(a *analysis.Advice) report.Value { return report.Text(a.Kind) }},
	{Name: "group_name", Heading: "GROUP",
		Value: func(a *analysis.Advice) report.Value { return report.Text(a.Group).If(a.Group != "") }},
	{Name: "client_id", Heading: "CLIENT",
		Value: func(a *analysis.Advice) report.Value { return report.Text(a.ClientIDs[0]).If(a.GroupSize == 0) }},
	{Name: "devices", Heading: "DEVICES",
		Value: func(a *analysis.Advice) report.Value { return report.Int(int64(len(a.ClientIDs))) }},
	{Name: "keepalive_s", Heading: "KEEPALIVE",
		Value: func(a *analysis.Advice) report.Value { return report.Seconds(a.Keepalive) }},
	{Name: "suggested_keepalive_s", Heading: "SET TO",
		Value: func(a *analysis.Advice) report.Value { return report.Seconds(a.Suggested()) }},
	{Name: "timeout_ms",
		Value: func(a *analysis.Advice) report.Value { return report.Millis(a.Limit).If(a.Limit > 0) }},
	{Name: "idle_ms",
		Value: func(a *analysis.Advice) report.Value { return report.Millis(a.Idle).If(a.Idle > 0) }},
	{Name: "longest_gap_ms",
		Value: func(a *analysis.Advice) report.Value { return report.Millis(a.LongestGap) }},
	{Name: "sessions",
		Value: func(a *analysis.Advice) report.Value { return report.Int(int64(a.Sessions)) }},
	{Name: "sessions_examined",
		Value: func(a *analysis.Advice) report.Value { return report.Int(int64(a.Examined)) }},
	{Name: "client_ids",
		Value: func(a *analysis.Advice) report.Value {
			return report.List(a.ClientIDs[:min(len(a.ClientIDs), maxAdviceIDs)])
		}},
	{Name: "evidence",
		Value: func(a *analysis.Advice) report.Value { return report.Text(a.Evidence()) }},
	{Name: "remedy",
		Value: func(a *analysis.Advice) report.Value { return report.Text(a.Remedy()) }},
	name(func(a *analysis.Advice) string { return a.Name }),
}
