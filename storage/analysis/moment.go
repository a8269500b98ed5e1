package analysis

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/internal/peertext"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A Moment is what a device was doing at one time in the past.
type Moment struct {
	At           time.Time
	Phase        Phase     // as uptime counts that time, or would without a mute
	NextAt       time.Time // when it next connected; zero if it has not
	PrunedBefore time.Time // zero unless At is before this
}

// Online reports whether the device was connected. If the audit cannot tell,
// known is false.
func (m Moment) Online() (online, known bool) {
	return m.Phase == PhaseUp, m.Phase != PhaseUncertain && m.Phase != PhaseUnobserved
}

// WhyAt is [Audit.Why] for a time in the past: it answers "was it online then?".
func (a Audit) WhyAt(ctx context.Context, idOrName string, at time.Time) (w Why, err error) {
	defer a.source().Explain(&err, "a device's story")
	w, err = a.newWhy(ctx, idOrName)
	if err != nil {
		return Why{}, err
	}
	clientID := w.Device.ClientID
	if at.After(w.At) {
		return Why{}, fmt.Errorf("%w: %s is in the future", storage.ErrBadQuery, at.UTC().Format(time.DateTime+" MST"))
	}
	ms := min(at.UnixMilli(), w.At.UnixMilli()-1) // a window ends no later than now
	instant := interval{ms, ms + 1}.window()
	h, err := a.newHistory(ctx, instant, 0)
	if err != nil {
		return Why{}, err
	}
	h.muting = nil // the question is what it was doing
	then := sighting{phase: PhaseUnobserved}
	if err := h.follow(ctx, func() *track { return new(h.newTrack(clientID, &then)) }); err != nil {
		return Why{}, err
	}
	w.Then = &Moment{At: instant.Since, Phase: then.phase, PrunedBefore: h.pruned}
	w.Mutes, err = a.store.MutesCovering(ctx, clientID, then.group, storage.MuteQuery{Since: instant.Since, Until: instant.Until})
	if err != nil {
		return Why{}, err
	}

	idAbove, err := a.source().IDAbove(ctx, instant.Until)
	if err != nil {
		return Why{}, err
	}
	w.Sessions, err = stmt.Collect(a.store.Sessions(ctx, storage.SessionQuery{
		ClientID: clientID, NoSpares: true, Until: instant.Until, Page: storage.Page{Before: idAbove, Limit: recentSessions},
	}))
	if err != nil {
		return Why{}, err
	}
	w.Then.NextAt, err = a.connectedAfter(ctx, clientID, w.session().ID)
	if err != nil {
		return Why{}, err
	}
	if err := a.addSilence(ctx, &w); err != nil {
		return Why{}, err
	}
	return w, a.addBrokersPart(ctx, &w, instant.Until)
}

// A sighting is the sink for a window of one millisecond.
type sighting struct {
	phase Phase
	group string
}

func (s *sighting) take(p Phase, i interval, group string) {
	if !i.empty() {
		*s = sighting{p, group}
	}
}

// connectedAfter returns when a client's next session began, or the zero time.
func (a Audit) connectedAfter(ctx context.Context, clientID string, sessionID int64) (at time.Time, err error) {
	scan := func(rows *sql.Rows) (t time.Time, err error) {
		err = rows.Scan(column.Time(&t))
		return t, err
	}
	for at, err = range stmt.Select(ctx, a.source(), scan,
		`SELECT connected_at FROM session_leases WHERE client_id = $1 AND id > $2 AND NOT (tool AND client_id = username) ORDER BY id LIMIT 1`, clientID, sessionID) {
		break
	}
	return at, err
}

// addSilence adds, for a device that was gone, who went with it and the timeout that
// ended its session.
func (a Audit) addSilence(ctx context.Context, w *Why) (err error) {
	s := w.session()
	if s.ID == 0 || w.Then.Phase != PhaseDown && w.Then.Phase != PhaseUncertain {
		return nil
	}
	w.CorrelatedOutage, err = a.outageOf(ctx, s.ID, w.At)
	if err != nil || s.EndReason != storage.EndTimeout {
		return err
	}
	// Asked by time alone, since a client's timeouts can only be walked from its newest.
	for t, err := range a.store.Timeouts(ctx, storage.TimeoutQuery{Since: s.EndedAt.Add(-10 * time.Millisecond), Until: s.EndedAt.Add(time.Millisecond)}) {
		if err != nil {
			return err
		}
		if t.SessionID == s.ID {
			w.Timeout = &t
			break
		}
	}
	return nil
}

var phaseSentences = map[Phase]string{
	PhaseUp:         "%s was online at %s.",
	PhaseSleeping:   "%s was sleeping at %s, as its rule allows.",
	PhaseDown:       "%s was offline at %s.",
	PhaseUncertain:  "It is uncertain whether %s was still there at %s: it had fallen silent, and that was not yet noticed.",
	PhaseBrokerDown: "%s was cut off at %s, because the broker was down or had only just come back.",
	PhaseUnobserved: "Nothing is known of %s at %s.",
}

func (t *explainer) moment() {
	m, s := t.Then, t.session()
	t.say(phaseSentences[m.Phase], wording.Device(t.Device.ClientID, t.Device.Name), t.clock(m.At))
	host := wording.Quote(peertext.Host(s.RemoteAddr))
	switch {
	case m.Phase == PhaseUnobserved && !m.PrunedBefore.IsZero():
		t.say("The audit was pruned of what came before %s.", t.clock(m.PrunedBefore))
		return
	case t.gateway() != "" && m.Phase != PhaseUp && !s.EndedAt.IsZero():
		t.childMoment()
		return
	case s.ID == 0 && m.Phase == PhaseUnobserved:
		t.say("It had no session on record by then.")
	case m.Phase == PhaseUnobserved:
		t.forgotten()
		t.say("Presence did not track it then.")
	case s.ID == 0:
	case m.Phase == PhaseUp && s.EndedAt.IsZero():
		t.say("It had connected at %s from %s, and that session is still open.", t.clock(s.ConnectedAt), host)
	case m.Phase == PhaseUp:
		t.say("It had connected at %s from %s, and that session lasted until %s.", t.clock(s.ConnectedAt), host, t.clock(s.EndedAt))
	case m.Phase == PhaseBrokerDown && (s.EndedAt.IsZero() || s.EndedAt.After(m.At)):
		t.say("The broker had stalled, and the session that began at %s outlasted that.", t.clock(s.ConnectedAt))
	case s.LastSeenAt.After(m.At):
		t.say("It was silent, but the session that began at %s stayed open, and it was heard on that again.", t.clock(s.ConnectedAt))
		t.outage()
		return
	default:
		t.say("It had last been heard at %s from %s.", t.clock(s.LastSeenAt), host)
		if s.Sleep == 0 {
			t.end(s)
		} else if m.Phase == PhaseDown {
			t.say("It had gone to sleep, and did not wake within %s.", wording.Duration(s.Sleep))
		}
		t.outage()
	}
	if m.Phase == PhaseUp {
		t.denials()
		return
	}
	t.refusals()
	if !m.NextAt.IsZero() {
		t.say("It next connected at %s.", t.clock(m.NextAt))
	} else if !s.EndedAt.IsZero() {
		t.say("It has not connected since.")
	}
}
