package columns

import (
	"encoding/json"
	"time"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// Why is the JSON form of a [analysis.Why].
type Why struct {
	Sentences []string          `json:"sentences"`
	Device    json.RawMessage   `json:"device"` // null if it was only ever refused
	Then      json.RawMessage   `json:"then"`
	Sessions  []json.RawMessage `json:"sessions"`
	Timeout   json.RawMessage   `json:"timeout"`
	Advice    json.RawMessage   `json:"advice"`
	Refusals  []json.RawMessage `json:"refusals"`
	Denials   []json.RawMessage `json:"denied_publishes"`
	Mutes     []json.RawMessage `json:"mutes"`
}

var moment = []report.Column[analysis.Moment]{
	{Name: "at", Value: func(m *analysis.Moment) report.Value { return report.Time(m.At) }},
	{Name: "phase", Value: func(m *analysis.Moment) report.Value { return report.Text(m.Phase) }},
	{Name: "online", Value: func(m *analysis.Moment) report.Value {
		online, known := m.Online()
		return report.Bool(online).If(known)
	}},
	{Name: "next_connected_at", Value: func(m *analysis.Moment) report.Value { return report.Time(m.NextAt) }},
}

// WhyOf returns the JSON form of w, whose sentences give times in zone.
func WhyOf(w analysis.Why, zone *time.Location) Why {
	out := Why{
		Sentences: w.Sentences(zone),
		Then:      objectOrNull(moment, w.Then),
		Sessions:  objects(Sessions, w.Sessions),
		Timeout:   objectOrNull(Timeouts, w.Timeout),
		Advice:    objectOrNull(Advice, w.Advice),
		Refusals:  objects(Refusals, w.Refusals),
		Denials:   objects(Denials, w.Denials),
		Mutes:     objects(Mutes, w.Mutes),
	}
	if !w.OnlyRefused() {
		out.Device = objectOrNull(Devices, &w.Device)
	}
	return out
}

func objectOrNull[T any](columns []report.Column[T], row *T) json.RawMessage {
	if row == nil {
		return nil
	}
	return report.AppendObject(nil, columns, row)
}

func objects[T any](columns []report.Column[T], rows []T) []json.RawMessage {
	all := make([]json.RawMessage, len(rows))
	for i := range rows {
		all[i] = report.AppendObject(nil, columns, &rows[i])
	}
	return all
}
