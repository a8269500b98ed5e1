package analysis

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
)

// Uptime is how one device spent a window. Up, Sleeping, Down, BrokerDown and
// Unobserved add up to its length.
type Uptime struct {
	ClientID       string
	Group          string
	storage.Window // as it was resolved

	Up         time.Duration // connected
	Sleeping   time.Duration // away on schedule
	Down       time.Duration
	BrokerDown time.Duration
	Unobserved time.Duration // before the device was first seen

	Outages       int
	LongestOutage time.Duration // its part in the window, less the broker's downtime
}

// Observed returns the time for which the device's state is known.
func (u Uptime) Observed() time.Duration { return u.Up + u.Sleeping + u.Down }

// Share returns the part of the observed time, from 0 to 1, in which the device
// was up or sleeping. If none was observed, ok is false.
func (u Uptime) Share() (share float64, ok bool) {
	if u.Observed() == 0 {
		return 0, false
	}
	return float64(u.Up+u.Sleeping) / float64(u.Observed()), true
}

// A FleetQuery selects the devices of a [FleetUptime].
type FleetQuery struct {
	storage.Window        // by default the last 7 days
	Group          string // "" is all
	Limit          int    // list at most this many; 0 is all
}

// FleetUptime is how the devices that were observed in a window spent it.
type FleetUptime struct {
	storage.Window // as it was resolved

	// These cover all of the devices, whatever the limit.
	Devices    int
	Share      float64 // of their observed time together; 0 if Devices is
	Outages    int
	BrokerDown time.Duration

	Worst []Uptime // lowest share first, then most outages
}

// Uptime returns how a client spent a window, by default the last 7 days. An
// unknown one gives an [*storage.UnknownDeviceError].
func (a Audit) Uptime(ctx context.Context, clientID string, w storage.Window) (_ Uptime, err error) {
	defer a.source().Explain(&err, "uptime")
	h, err := a.newHistory(ctx, w, 7*day)
	if err != nil {
		return Uptime{}, err
	}
	d, _, err := a.identify(ctx, clientID)
	if err != nil {
		return Uptime{}, err
	}
	t, err := h.track(ctx, clientID)
	if err != nil {
		return Uptime{}, err
	}
	t.group = d.Group
	return h.uptime(t), nil
}

// FleetUptime returns the uptime of the devices in presence or, if there are
// none, of every client that is a device with a session in the window.
func (a Audit) FleetUptime(ctx context.Context, q FleetQuery) (_ FleetUptime, err error) {
	defer a.source().Explain(&err, "the fleet's uptime")
	h, err := a.newHistory(ctx, q.Window, 7*day)
	if err != nil {
		return FleetUptime{}, err
	}
	tracks, err := h.fleet(ctx, q.Group)
	if err != nil {
		return FleetUptime{}, err
	}
	f := FleetUptime{Window: h.window()}
	for _, d := range h.down {
		f.BrokerDown += d.length()
	}
	var good, observed float64 // their sums would overflow a Duration
	all := make([]*Uptime, 0, len(tracks))
	for _, t := range tracks {
		if u := h.uptime(t); u.Observed() > 0 {
			good, observed = good+float64(u.Up+u.Sleeping), observed+float64(u.Observed())
			f.Outages += u.Outages
			all = append(all, &u)
		}
	}
	f.Devices = len(all)
	if f.Devices > 0 {
		f.Share = good / observed
	}
	slices.SortFunc(all, func(a, b *Uptime) int {
		x, _ := a.Share()
		y, _ := b.Share()
		if order := cmp.Or(cmp.Compare(x, y), b.Outages-a.Outages); order != 0 {
			return order
		}
		return cmp.Compare(a.ClientID, b.ClientID)
	})
	for _, u := range limited(all, q.Limit) {
		f.Worst = append(f.Worst, *u)
	}
	return f, nil
}

// limited returns the first n of all, or all if n is 0.
func limited[T any](all []T, n int) []T {
	if n > 0 && n < len(all) {
		return all[:n]
	}
	return all
}

func (h *history) uptime(t *track) Uptime {
	u := Uptime{ClientID: t.clientID, Group: t.group, Window: h.window()}
	var outage time.Duration
	h.replay(t, func(p Phase, i interval) {
		d := i.length()
		switch p {
		case PhaseUp:
			u.Up, outage = u.Up+d, 0
		case PhaseSleeping:
			u.Sleeping, outage = u.Sleeping+d, 0
		case PhaseDown:
			if outage == 0 {
				u.Outages++
			}
			u.Down, outage = u.Down+d, outage+d
			u.LongestOutage = max(u.LongestOutage, outage)
		case PhaseBrokerDown:
			u.BrokerDown += d
		case PhaseUnobserved:
			u.Unobserved += d
		}
	})
	return u
}

// A Phase is what a device was doing.
type Phase string

// The phases, which are the parts of an [Uptime].
const (
	PhaseUp         Phase = "up"
	PhaseSleeping   Phase = "sleeping"
	PhaseDown       Phase = "down"
	PhaseBrokerDown Phase = "broker_down"
	PhaseUnobserved Phase = "unobserved"
)

// A Span is a stretch of one Phase.
type Span struct {
	Phase    Phase
	From, To time.Time
}

// A Timeline is one device's spans, which cover a window in order.
type Timeline struct {
	ClientID string
	Spans    []Span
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
		t, err := h.track(ctx, id)
		if err != nil {
			return nil, err
		}
		var spans []Span
		h.replay(t, func(p Phase, i interval) {
			switch last := len(spans) - 1; {
			case i.empty():
			case last >= 0 && spans[last].Phase == p:
				spans[last].To = column.Instant(i.to)
			default:
				spans = append(spans, Span{p, column.Instant(i.from), column.Instant(i.to)})
			}
		})
		lines[n] = Timeline{id, spans}
	}
	return lines, nil
}
