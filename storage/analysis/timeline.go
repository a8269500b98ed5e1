package analysis

import (
	"context"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
)

// A Phase is what a device was doing.
type Phase string

// The phases, which are the parts of an [Uptime].
const (
	PhaseUp         Phase = "up"
	PhaseSleeping   Phase = "sleeping"
	PhaseUncertain  Phase = "uncertain" // from when it was last heard until its silence was noticed
	PhaseDown       Phase = "down"
	PhaseBrokerDown Phase = "broker_down"
	PhaseMuted      Phase = "muted"      // whatever it was doing then
	PhaseUnobserved Phase = "unobserved" // not in the fleet, or pruned
)

// A Span is a stretch of one Phase.
type Span struct {
	Phase    Phase
	From, To time.Time
}

// A Timeline is one device's spans, which cover a window in order.
type Timeline struct {
	ClientID     string
	Spans        []Span
	PrunedBefore time.Time // as in [Uptime]
}

// Timelines returns a Timeline for each client id, in their order, over a window
// that is by default the last 24 hours. An unknown client is unobserved.
func (a Audit) Timelines(ctx context.Context, clientIDs []string, w storage.Window) (_ []Timeline, err error) {
	defer a.source().Explain(&err, "timelines")
	h, err := a.newHistory(ctx, w, day)
	if err != nil {
		return nil, err
	}
	lines := make([]Timeline, len(clientIDs))
	for n, id := range clientIDs {
		line := &lines[n]
		err := h.follow(ctx, func() *track {
			*line = Timeline{ClientID: id, PrunedBefore: h.pruned}
			return new(h.newTrack(id, line))
		})
		if err != nil {
			return nil, err
		}
		slices.Reverse(line.Spans)
	}
	return lines, nil
}

// take extends spans that are still in reverse order.
func (l *Timeline) take(p Phase, i interval, _ string) {
	last := len(l.Spans) - 1
	switch {
	case i.empty():
	case last >= 0 && l.Spans[last].Phase == p:
		l.Spans[last].From = column.Instant(i.from)
	default:
		l.Spans = append(l.Spans, Span{p, column.Instant(i.from), column.Instant(i.to)})
	}
}
