package analysis

import (
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/internal/peertext"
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
	switch {
	case w.Then != nil:
		t.moment()
	case w.OnlyRefused():
		t.say("%s was refused, and has no session on record.", wording.Quote(w.Device.ClientID))
		t.refusals()
	case w.Device.State == storage.NeverSeen:
		t.neverSeen()
	default:
		t.present()
	}
	t.mutes()
	if b := w.Broker; !b.Running && !b.AliveAt.IsZero() && (w.Then == nil || w.Then.At.After(b.AliveAt)) {
		t.say("No broker is running, so nothing is known after %s.", t.clock(b.AliveAt))
	}
	return t.said
}

func (t *explainer) present() {
	d := t.Device
	t.say("%s has been %s since %s.", wording.Device(d.ClientID, d.Name), d.State, t.clock(d.Since))
	t.heard()
	if t.Shared && d.State.Connected() {
		t.say("It is on broker %s.", wording.Quote(d.Node))
	} else if t.Shared && d.Node != "" {
		t.say("It was on broker %s.", wording.Quote(d.Node))
	}
	t.cause()
	t.outage()
	t.refusals()
	t.denials()
	if d.Flapping {
		t.say("It is flapping: its connection keeps dropping.")
	}
	if d.RivalAddr != "" {
		t.say("Two peers keep taking this id from each other, at %s and %s; give each its own.", wording.Quote(d.RemoteAddr), wording.Quote(d.RivalAddr))
	}
	if t.Advice != nil {
		t.said = append(t.said, t.Advice.Evidence(), t.Advice.Remedy())
	}
	if !t.InPresence {
		t.forgotten()
		t.say("Presence does not track it, so this comes from its sessions alone.")
	}
}

func (t *explainer) outage() {
	c := t.CorrelatedOutage
	if c == nil {
		return
	}
	where := "in"
	if c.Kind == IncidentAddress {
		where = "at"
	}
	t.say("%s %s %s went silent within %s.", wording.Count(c.Others, "other"), where, wording.Quote(c.Place), wording.Duration(max(c.Spread, time.Second)))
}

type explainer struct {
	Why
	loc       *time.Location
	said      []string
	zoneNamed bool
}

func (t *explainer) say(format string, args ...any) {
	t.said = append(t.said, fmt.Sprintf(format, args...))
}

// clock leaves out today's date, and names the zone the first time.
func (t *explainer) clock(at time.Time) string {
	at, layout := at.In(t.loc), time.DateTime
	if at.Format(time.DateOnly) == t.At.In(t.loc).Format(time.DateOnly) {
		layout = time.TimeOnly
	}
	if t.zoneNamed {
		return at.Format(layout)
	}
	t.zoneNamed = true
	if t.loc == time.Local {
		return at.Format(layout + " MST")
	}
	return at.Format(layout) + " " + t.loc.String() // unlike EDT, America/New_York holds all year
}

// heard claims no more than is known: the audit follows an open session up to a
// minute late, and a crash leaves it so.
func (t *explainer) heard() {
	d := t.Device
	when := t.clock(d.LastSeenAt)
	if packet := t.session().LastPacket; packet != "" {
		when += " (" + wording.Quote(packet) + ")"
	}
	host := wording.Quote(peertext.Host(d.RemoteAddr))
	switch {
	case d.RemoteAddr == "" && len(t.Sessions) == 0: // pruning keeps no address
		t.say("It was last heard at %s.", when)
	case d.Reason == storage.EndBrokerCrash:
		t.say("It was last recorded at %s from %s, and may have been heard until the crash.", when, host)
	case d.Reason == storage.EndRestore:
		t.say("It was last recorded at %s from %s, and may have been heard after the backup.", when, host)
	case t.Lagging && t.Shared && d.State.Connected():
		t.say("It was last heard from %s at %s or later: pings are not recorded.", host, t.clock(d.LastSeenAt))
	case t.Lagging && d.State.Connected():
		t.say("It was last recorded at %s from %s, and may have been heard since: the audit is up to a minute behind.", when, host)
	default:
		t.say("It was last heard at %s from %s.", when, host)
	}
}
