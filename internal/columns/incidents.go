package columns

import (
	"encoding/json"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// Incidents are the columns of an incident.
var Incidents = []report.Column[analysis.Incident]{
	{Name: "started_at", Heading: "BEGAN (UTC)",
		Value: func(i *analysis.Incident) report.Value { return report.Time(i.At) }},
	{Name: "id", Heading: "ID",
		Value: func(i *analysis.Incident) report.Value { return report.Text(i.ID) }},
	{Name: "kind", Heading: "KIND",
		Value: func(i *analysis.Incident) report.Value { return report.Text(i.Kind) }},
	{Name: "place", Heading: "PLACE",
		Value: func(i *analysis.Incident) report.Value { return report.Text(i.Place).If(i.Place != "") }},
	{Name: "devices", Heading: "DEVICES",
		Value: func(i *analysis.Incident) report.Value { return report.Int(int64(i.Devices)) }},
	{Name: "returned", Heading: "BACK",
		Value: func(i *analysis.Incident) report.Value { return report.Int(int64(i.Returned)) }},
	{Name: "missing_count", Heading: "MISSING",
		Value: func(i *analysis.Incident) report.Value { return report.Int(int64(i.MissingCount())) }},
	{Name: "forgotten",
		Value: func(i *analysis.Incident) report.Value { return report.Int(int64(i.Forgotten)) }},
	{Name: "spread_ms", Heading: "WITHIN", Spare: true,
		Value: func(i *analysis.Incident) report.Value { return report.Millis(i.Spread) }},
	{Name: "ended_at", Heading: "ENDED (UTC)", Spare: true,
		Value: func(i *analysis.Incident) report.Value { return report.Time(i.EndedAt) }},
	{Name: "closed_by",
		Value: func(i *analysis.Incident) report.Value { return report.Text(i.ClosedBy).If(i.ClosedBy != "") }},
	{Name: "missing",
		Value: func(i *analysis.Incident) report.Value { return report.List(i.Missing) }},
	{Name: "summary",
		Value: func(i *analysis.Incident) report.Value { return report.Text(i.Summary()) }},
	{Name: "names", Value: func(i *analysis.Incident) report.Value {
		object, _ := json.Marshal(i.Names) // cannot fail on strings
		return report.Object(string(object)).If(len(i.Names) > 0)
	}},
}

// IncidentDevices are the columns of one device of an incident.
var IncidentDevices = []report.Column[analysis.IncidentDevice]{
	{Name: "client_id", Heading: "CLIENT",
		Value: func(d *analysis.IncidentDevice) report.Value { return report.Text(d.ClientID) }},
	{Name: "fate", Heading: "FATE",
		Value: func(d *analysis.IncidentDevice) report.Value { return report.Text(d.Fate) }},
	{Name: "last_seen_at", Heading: "LAST SEEN (UTC)",
		Value: func(d *analysis.IncidentDevice) report.Value { return report.Time(d.LastSeenAt) }},
	{Name: "fate_at", Heading: "BACK OR GONE (UTC)", Spare: true,
		Value: func(d *analysis.IncidentDevice) report.Value { return report.Time(d.FateAt) }},
	{Name: "session_id",
		Value: func(d *analysis.IncidentDevice) report.Value { return report.Int(d.SessionID) }},
	name(func(d *analysis.IncidentDevice) string { return d.Name }),
}
