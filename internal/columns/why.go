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
	Device    json.RawMessage   `json:"device"`
	Sessions  []json.RawMessage `json:"sessions"`
	Timeout   json.RawMessage   `json:"timeout"`
}

// WhyOf returns the JSON form of w, whose sentences give times in zone.
func WhyOf(w analysis.Why, zone *time.Location) Why {
	out := Why{Sentences: w.Sentences(zone), Device: report.AppendObject(nil, Devices, &w.Device), Sessions: []json.RawMessage{}}
	for _, s := range w.Sessions {
		out.Sessions = append(out.Sessions, report.AppendObject(nil, Sessions, &s))
	}
	if w.Timeout != nil {
		out.Timeout = report.AppendObject(nil, Timeouts, w.Timeout)
	}
	return out
}
