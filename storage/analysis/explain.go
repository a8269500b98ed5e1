package analysis

import (
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
)

// Sentences tells the facts in a few plain sentences, with times in loc.
//
// Text that a device or an operator chose is quoted as in Go, unless it has only
// letters, digits and -_.:/@[] of ASCII, so a sentence has no control characters.
// It is plain text, which a web page must still escape.
func (w Why) Sentences(loc *time.Location) []string {
	t := explainer{Why: w, loc: loc}
	d := w.Device
	t.say("%s has been %s since %s.", wording.Quote(d.ClientID), d.State, t.clock(d.Since))
	t.heard()
	if w.Shared && d.State.Connected() {
		t.say("It is on broker %s.", wording.Quote(d.Node))
	} else if w.Shared {
		t.say("It was on broker %s.", wording.Quote(d.Node))
	}
	t.cause()
	if c := w.CorrelatedOutage; c != nil {
		where := "in"
		if c.Kind == IncidentAddress {
			where = "at"
		}
		t.say("%s %s %s went silent within %s.", wording.Count(c.Others, "other"), where, wording.Quote(c.Place), wording.Duration(max(c.Spread, time.Second)))
	}
	if d.Flapping {
		t.say("It is flapping: its connection keeps dropping.")
	}
	if d.RivalAddr != "" {
		t.say("Two peers keep taking this id from each other, at %s and %s; give each its own.", wording.Quote(d.RemoteAddr), wording.Quote(d.RivalAddr))
	}
	if g := w.Tight; g != nil {
		t.say("Its gaps between packets reach %s, close to its limit of %s; its keepalive of %s is too short for how it behaves.",
			wording.Duration(g.Gap), wording.Duration(g.Limit), wording.Duration(g.Keepalive))
	}
	if !w.InPresence {
		t.say("Presence does not track it, so this comes from its sessions alone.")
	}
	if b := w.Broker; !b.Running && !b.AliveAt.IsZero() {
		t.say("No broker is running, so nothing is known after %s.", t.clock(b.AliveAt))
	}
	return t.said
}

type explainer struct {
	Why
	loc  *time.Location
	said []string
}

func (t *explainer) say(format string, args ...any) {
	t.said = append(t.said, fmt.Sprintf(format, args...))
}

// clock leaves out today's date, and names the zone in the first sentence.
func (t *explainer) clock(at time.Time) string {
	at, layout := at.In(t.loc), time.DateTime
	if at.Format(time.DateOnly) == t.At.In(t.loc).Format(time.DateOnly) {
		layout = time.TimeOnly
	}
	if len(t.said) == 0 {
		layout += " MST"
	}
	return at.Format(layout)
}

// heard claims no more than is known: the audit follows an open session up to a
// minute late, and a crash leaves it so.
func (t *explainer) heard() {
	d := t.Device
	when := t.clock(d.LastSeenAt)
	if packet := t.session().LastPacket; packet != "" {
		when += " (" + wording.Quote(packet) + ")"
	}
	host := wording.Quote(placeOf("", d.RemoteAddr).name)
	switch {
	case d.Reason == storage.EndBrokerCrash:
		t.say("It was last recorded at %s from %s, and may have been heard until the crash.", when, host)
	case t.Lagging && t.Shared && d.State.Connected():
		t.say("It was last heard from %s at %s or later: pings are not recorded.", host, t.clock(d.LastSeenAt))
	case t.Lagging && d.State.Connected():
		t.say("It was last recorded at %s from %s, and may have been heard since: the audit is up to a minute behind.", when, host)
	default:
		t.say("It was last heard at %s from %s.", when, host)
	}
}

var endSentences = map[storage.EndReason]string{
	storage.EndTimeout:        "It was dropped at %s for its silence.",
	storage.EndDisconnect:     "It disconnected in good order at %s.",
	storage.EndConnectionLost: "Its connection was closed or reset at %s, without a DISCONNECT.",
	storage.EndTakenOver:      "Another connection took over its id at %s.",
	storage.EndKicked:         "It was kicked at %s, by the operator or the embedding program.",
	storage.EndProtocolError:  "It was dropped at %s for breaking a rule of MQTT or of the broker.",
	storage.EndSlowConsumer:   "It was dropped at %s because it stopped taking what was sent to it.",
	storage.EndShutdown:       "The broker shut down at %s, and it has not connected since.",
	storage.EndBrokerCrash:    "The broker crashed at about %s, and it has not connected since.",
}

func (t *explainer) cause() {
	d, s, out := t.Device, t.session(), t.Timeout
	is := func(kind storage.TimeoutKind) bool { return out != nil && out.Kind == kind }
	switch {
	case t.unheard():
		t.say("It passed its limit of %s at %s, but timeouts are only observed, so it kept its connection.",
			wording.Duration(out.Limit), t.clock(out.TimedOutAt))
	case d.State == storage.Stale && is(storage.KindData):
		t.say("It is connected, but has published no data since %s; its limit is %s.", t.clock(out.LastSeenAt), wording.Duration(out.Limit))
	case d.State == storage.Stale:
		t.say("It is connected, but its data has stopped.")
	case d.State == storage.Online && s.Timeout > 0:
		t.say("Its limit is %s.", limitOf(s))
	case d.State == storage.Online && s.ID != 0:
		t.say("It has no limit, so silence will never drop it.")
	case d.State == storage.Sleeping && s.Sleep > 0:
		t.say("It disconnected in good order, and is due back by %s.", t.clock(s.EndedAt.Add(s.Sleep+d.Excused)))
	case d.State == storage.Overdue && is(storage.KindWake):
		t.say("It went to sleep, and did not wake within %s.", wording.Duration(out.Limit))
	case d.State == storage.Overdue:
		t.say("It went to sleep, and did not wake in time.")
	case d.Reason == storage.EndTimeout && is(storage.KindData) && out.Enforced:
		t.say("It was dropped at %s, after %s without publishing data.", t.clock(d.Since), wording.Duration(out.Limit))
	case d.Reason == storage.EndTimeout && s.Timeout > 0:
		t.say("It was dropped at %s, silent for its limit of %s.", t.clock(d.Since), limitOf(s))
	case endSentences[d.Reason] != "" && s.EndReason == d.Reason:
		t.say(endSentences[d.Reason], t.clock(s.EndedAt))
	case endSentences[d.Reason] != "":
		t.say(endSentences[d.Reason], t.clock(d.Since))
	}
}

// limitOf gives a session's limit, and how it follows from the keepalive if it does.
func limitOf(s storage.Session) string {
	if s.Keepalive == 0 {
		return wording.Duration(s.Timeout) + " (no keepalive)"
	}
	text := wording.Duration(s.Timeout) + " (keepalive " + wording.Duration(s.Keepalive)
	if s.Timeout >= s.Keepalive && s.Timeout%(s.Keepalive/20) == 0 {
		text += fmt.Sprintf(" × %g", float64(s.Timeout)/float64(s.Keepalive))
	}
	return text + ")"
}
