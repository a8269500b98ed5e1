package api

import (
	"context"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// Together these keep an answer near maxPageBytes.
const (
	maxTimelines = 50
	maxSpans     = 240
)

type timeline struct {
	ClientID string `json:"client_id"`
	Muted    bool   `json:"muted"`
	Coarse   bool   `json:"coarse"`
	Spans    []span `json:"spans"`

	PrunedBefore report.Value `json:"pruned_before"`
}

type span struct {
	Phase analysis.Phase `json:"phase"`
	Since report.Value   `json:"since_at"`
	Until report.Value   `json:"until_at"`
}

func (h *Handler) timelines(p *params) answer {
	clientIDs, w := p.list("client_id"), p.window()
	if len(clientIDs) == 0 || len(clientIDs) > maxTimelines {
		p.fail("client_id is given %d times, want 1 to %d", len(clientIDs), maxTimelines)
	}
	return func(ctx context.Context) (any, error) {
		lines, err := analysis.Of(h.store).Timelines(ctx, clientIDs, w)
		items := make([]timeline, len(lines))
		for i, line := range lines {
			t := timeline{ClientID: line.ClientID, Coarse: len(line.Spans) > maxSpans, Spans: []span{}, PrunedBefore: report.Time(line.PrunedBefore)}
			t.Muted = h.isMuted(line.ClientID)
			if t.Coarse {
				line.Spans = coarsen(line.Spans, maxSpans)
			}
			for _, s := range line.Spans {
				t.Spans = append(t.Spans, span{s.Phase, report.Time(s.From), report.Time(s.To)})
			}
			items[i] = t
		}
		return whole[timeline]{items}, err
	}
}

func (h *Handler) isMuted(clientID string) bool {
	d, _ := h.hook.Device(clientID) // one that is not known is in no group
	return h.hook.Muted(clientID, d.Group)
}

// bySeverity lists the phases so that each hides those before it.
var bySeverity = []analysis.Phase{
	analysis.PhaseUnobserved, analysis.PhaseSleeping, analysis.PhaseUp, analysis.PhaseMuted,
	analysis.PhaseBrokerDown, analysis.PhaseUncertain, analysis.PhaseDown,
}

// coarsen returns at most n spans over the same time. It joins runs of short
// spans and gives each run its gravest phase, so that no outage disappears and
// no long span changes.
func coarsen(spans []analysis.Span, n int) []analysis.Span {
	// Any two neighbours in the result are longer than grain together.
	grain := spans[len(spans)-1].To.Sub(spans[0].From) / time.Duration((n-1)/2)
	out := []analysis.Span{spans[0]}
	for _, s := range spans[1:] {
		last := &out[len(out)-1]
		if s.To.Sub(last.From) > grain && s.Phase != last.Phase {
			out = append(out, s)
			continue
		}
		last.To = s.To
		if slices.Index(bySeverity, s.Phase) > slices.Index(bySeverity, last.Phase) {
			last.Phase = s.Phase
		}
	}
	return out
}
