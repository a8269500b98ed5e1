package columns

import (
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// Incidents are the columns of an incident.
var Incidents = []report.Column[analysis.Incident]{
	{Name: "started_at", Heading: "BEGAN (UTC)",
		Value: func(i *analysis.Incident) report.Value { return report.Time(i.At) }},
	{Name: "kind", Heading: "KIND",
		Value: func(i *analysis.Incident) report.Value { return report.Text(i.Kind) }},
	{Name: "place", Heading: "PLACE",
		Value: func(i *analysis.Incident) report.Value { return report.Text(i.Place).If(i.Place != "") }},
	{Name: "devices", Heading: "DEVICES",
		Value: func(i *analysis.Incident) report.Value { return report.Int(int64(i.Devices)) }},
	{Name: "returned", Heading: "BACK",
		Value: func(i *analysis.Incident) report.Value { return report.Int(int64(i.Returned)) }},
	{Name: "spread_ms", Heading: "WITHIN", Spare: true,
		Value: func(i *analysis.Incident) report.Value { return report.Millis(i.Spread) }},
	{Name: "ended_at", Heading: "ENDED (UTC)", Spare: true,
		Value: func(i *analysis.Incident) report.Value { return report.Time(i.EndedAt) }},
	{Name: "missing",
		Value: func(i *analysis.Incident) report.Value { return report.List(i.Missing) }},
	{Name: "summary",
		Value: func(i *analysis.Incident) report.Value { return report.Text(i.Summary()) }},
}
