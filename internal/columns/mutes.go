package columns

import (
	"time"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

// Mutes are the columns of a mute.
var Mutes = []report.Column[storage.Mute]{
	{Name: "id", Heading: "ID",
		Value: func(m *storage.Mute) report.Value { return report.Int(m.ID) }},
	{Name: "scope", Heading: "SCOPE",
		Value: func(m *storage.Mute) report.Value { return report.Text(m.Scope()) }},
	{Name: "client_id", Heading: "CLIENT",
		Value: func(m *storage.Mute) report.Value { return report.Text(m.ClientID).If(m.ClientID != "") }},
	{Name: "children",
		Value: func(m *storage.Mute) report.Value { return report.Bool(m.Children) }},
	{Name: "group_name", Heading: "GROUP",
		Value: func(m *storage.Mute) report.Value { return report.Text(m.Group).If(m.Group != "") }},
	{Name: "state", Heading: "STATE",
		Value: func(m *storage.Mute) report.Value { return report.Text(m.StateAt(time.Now())) }},
	{Name: "starts_at", Heading: "FROM (UTC)", Spare: true,
		Value: func(m *storage.Mute) report.Value { return report.Time(m.From) }},
	{Name: "ends_at", Heading: "UNTIL (UTC)",
		Value: func(m *storage.Mute) report.Value { return report.Time(m.Until) }},
	{Name: "reason", Heading: "REASON",
		Value: func(m *storage.Mute) report.Value { return report.Text(m.Reason) }},
	{Name: "created_at",
		Value: func(m *storage.Mute) report.Value { return report.Time(m.CreatedAt) }},
	{Name: "muted_by", Heading: "BY", Spare: true,
		Value: func(m *storage.Mute) report.Value { return report.Text(m.MutedBy) }},
	{Name: "unmuted_by",
		Value: func(m *storage.Mute) report.Value { return report.Text(m.UnmutedBy).If(m.UnmutedBy != "") }},
}
