package analysis

import (
	"context"
	"slices"

	"github.com/keepwatch/keepwatch/internal/outage"
	"github.com/keepwatch/keepwatch/storage"
)

// A track turns one client's sessions into phases that cover a window.
//
// It works backwards, as the sessions are read, since a session and the beginning of
// the next say all about the time between them. So it holds no sessions, and a long
// window takes no more memory than a short one.
type track struct {
	*history
	clientID string
	changes  []change    // of its membership, in order
	late     []lateWake  // latest first, of the sessions that it has yet to take
	muted    *mutedTimes // nil until a phase may be muted
	out      sink
	absent   bool // from presence, which is in use
	member   bool // some phase has been in the fleet

	at     int64 // all that is later has been emitted
	next   int64 // when the stay that was added last began
	lastID int64 // and its id; 0 if there was none
}

// A sink takes each phase, latest first. A session too short to measure is an empty
// PhaseUp, which still parts two outages.
type sink interface {
	take(p Phase, i interval, group string)
}

func (h *history) newTrack(clientID string, out sink) track {
	return track{history: h, clientID: clientID, out: out, at: h.to, next: forever}
}

// done reports whether the track has reached the start of the window.
func (t *track) done() bool { return t.at <= t.from }

// add takes the session before those that t has had, and emits the time from its
// beginning on. It passes over a tool that has only borrowed the device's id.
func (t *track) add(ctx context.Context, s stay) error {
	if t.done() {
		return nil
	}
	changes, err := t.changesOf(ctx, s)
	if err != nil || s.tool && len(changes) == 0 {
		return err
	}
	var due int64
	if s.sleep > 0 {
		due, err = t.due(ctx, s, t.next)
	}
	late := t.takeLateWakes(s)
	// Each membership takes its own part of the same phases.
	in := storage.Membership{InFleet: true, Group: s.group}
	for _, c := range slices.Backward(changes) {
		t.replay(s, due, late, c.new, max(c.at, s.from))
		in = c.old
	}
	t.replay(s, due, late, in, s.from)
	t.out.take(PhaseUp, interval{t.at, t.at}, "")
	t.next, t.lastID = s.from, s.id
	return err
}

// replay emits what followed from s, back to a time from which the device had one membership.
func (t *track) replay(s stay, due int64, late []lateWake, in storage.Membership, since int64) {
	since = max(since, t.from)
	if !in.InFleet {
		t.rewind(PhaseUnobserved, since, "")
		return
	}
	back := func(p Phase, to int64) { t.rewind(p, max(to, since), in.Group) }
	switch {
	case s.ended == forever && (due == 0 || due == forever):
	case due != 0:
		back(PhaseDown, due)
		back(PhaseSleeping, s.to)
	case s.ending == endedByTakeover && t.next <= s.to+outage.Jitter:
	case s.ending == endedByGateway:
		back(PhaseUnobserved, s.to)
	case s.ending == endedByBroker:
		restarted := t.restartedAfter(s.to)
		if t.next > restarted+comeback {
			back(PhaseDown, restarted)
		}
		back(PhaseBrokerDown, s.to)
	default:
		back(PhaseDown, max(s.ended, s.to))
		back(PhaseUncertain, s.to)
	}
	for _, w := range late {
		back(PhaseUp, w.back)
		back(PhaseDown, w.due)
		back(PhaseSleeping, w.heard)
	}
	back(PhaseUp, since)
}

// rewind emits a phase back to a time, except where the broker was down.
func (t *track) rewind(p Phase, to int64, group string) {
	for t.at > to {
		phase, from := p, to
		if p != PhaseUnobserved && len(t.down) > 0 {
			d := t.downBefore(t.at)
			from = max(to, d.to)
			if d.to >= t.at {
				phase, from = PhaseBrokerDown, max(to, d.from)
			}
		}
		t.emit(phase, interval{from, t.at}, group)
		t.at, t.member = from, t.member || p != PhaseUnobserved
	}
}

// finish emits the time before the client's first session, and any that has been pruned.
func (t *track) finish() { t.rewind(PhaseUnobserved, t.asked.from, "") }
