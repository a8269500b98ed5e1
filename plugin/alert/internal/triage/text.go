package triage

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/keepwatch/keepwatch/internal/peertext"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
)

// A Style is how texts give times and links.
type Style struct {
	Location  *time.Location
	Dashboard string // its address, or ""
}

const (
	examples  = 3   // how many devices or sites a text names
	maxName   = 160 // bytes of each name in a text
	maxLinked = 256 // bytes of a client id in a link
)

func (s *Style) link(c cause, a storage.Alert) string {
	if s.Dashboard == "" {
		return ""
	}
	route := "alerts"
	if t := c.problems[0].trouble; t != nil {
		c.incident = t.Incident
	}
	switch {
	case a.ClientID != "" && len(a.ClientID) <= maxLinked:
		route = "device?id=" + url.QueryEscape(a.ClientID)
	case c.incident != "":
		route = "incident?id=" + url.QueryEscape(c.incident)
	}
	return strings.TrimSuffix(s.Dashboard, "/") + "/#/" + route
}

// clock gives a time of day, and its date unless that is today's.
func (s *Style) clock(t, now time.Time) string {
	t, now = t.In(s.Location), now.In(s.Location)
	if t.Format(time.DateOnly) == now.Format(time.DateOnly) {
		return t.Format("15:04 MST")
	}
	return t.Format("2 Jan 15:04 MST")
}

// span gives a duration as a person would say it.
func span(d time.Duration) string {
	if d >= 90*time.Second && d < 10*time.Minute {
		return fmt.Sprintf("%d min", d.Round(time.Minute)/time.Minute)
	}
	if d >= 10*time.Minute {
		return wording.Duration(d.Round(time.Minute))
	}
	return wording.Duration(max(d.Round(time.Second), time.Second))
}

// quote makes what a client has chosen harmless, and short.
func quote(text string) string { return clip(wording.Quote(text)) }

// plain is quote for what an operator has chosen, which can do without the marks.
func plain(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return quote(text)
	}
	return clip(text)
}

func clip(name string) string {
	if len(name) <= maxName {
		return name
	}
	return strings.ToValidUTF8(name[:maxName], "") + "…"
}

func (k *Desk) deviceName(clientID string) string {
	if name := k.config.NameOf(clientID); name != "" {
		return fmt.Sprintf("%s (%s)", plain(name), quote(clientID))
	}
	return quote(clientID)
}

func (k *Desk) siteName(c cause) string {
	if c.form == gateway {
		return k.deviceName(c.gateway)
	}
	return plain(cmp.Or(c.site.Group, c.site.Host))
}

// label returns what the texts of an alert call its subject.
func (k *Desk) label(c cause, a storage.Alert) string {
	var at string
	if a.Group != "" {
		at = " at " + plain(a.Group)
	}
	switch {
	case a.Kind == storage.AlertBroker:
		return c.problems[0].trouble.Label
	case c.form == single:
		return k.deviceName(a.ClientID) + at
	case c.form == gateway:
		return "Gateway " + k.deviceName(a.ClientID) + at
	case c.form == incident:
		return k.siteName(c)
	}
	return wording.Count(len(c.problems), "device") + at
}

// phrases say of each kind what is wrong with one device and with several, and that it is over.
var phrases = map[storage.AlertKind]struct{ one, many, oneOver, manyOver string }{
	storage.AlertOffline:    {"is offline", "are offline", "is back", "are back"},
	storage.AlertIncident:   {"is offline", "are offline", "is back", "are back"},
	storage.AlertOverdue:    {"has not woken", "have not woken", "has woken", "have woken"},
	storage.AlertStale:      {"sends no data", "send no data", "sends data again", "send data again"},
	storage.AlertNeverSeen:  {"has never connected", "have never connected", "has connected", "have connected"},
	storage.AlertFlapping:   {"keeps losing its connection", "keep losing their connections", "is steady again", "are steady again"},
	storage.AlertIDConflict: {"shares its id with another client", "share their ids with other clients", "has its id to itself again", "have their ids to themselves again"},
	storage.AlertRefused:    {"is being refused", "are being refused", "is let in again", "are let in again"},
}

func (k *Desk) firingText(c cause, t *ticket, now time.Time) string {
	first, say := c.problems[0], phrases[c.kind]
	since := fmt.Sprintf("%s (%s ago)", k.config.Style.clock(t.alert.Since, now), span(now.Sub(t.alert.Since)))
	switch {
	case first.class == broker:
		return sentences(fmt.Sprintf("%s at %s.", first.trouble.Text, since), first.trouble.Detail)
	case c.form == single:
		return sentences(fmt.Sprintf("%s %s, since %s.", t.Label, say.one, since), k.why(first, now))
	case c.form == gateway:
		why, behind := "", len(c.problems)
		if g := k.problems[subject{absent, c.gateway}]; g != nil && g.ticket == t {
			why, behind = k.why(g, now), behind-1
		}
		return sentences(fmt.Sprintf("%s %s, since %s, with %s behind it.", t.Label, say.one, since, wording.Count(behind, "device")), why)
	case c.form == incident:
		return fmt.Sprintf("%s: %s %s at %s: %s.", t.Label, wording.Count(len(c.problems), "device"), howTheyWent(first.device), since, k.some(c.problems))
	case c.form == incidents:
		return fmt.Sprintf("%s %s at %d sites, since %s: %s.", t.Label, say.many, len(c.sites), since, list(c.sites, len(c.sites)))
	}
	return fmt.Sprintf("%s %s, the first since %s: %s.", t.Label, say.many, since, k.some(c.problems))
}

func howTheyWent(d storage.Device) string {
	switch {
	case d.State == storage.Overdue:
		return "missed their wake-up, the first"
	case cutOff(d):
		return "did not come back after the broker went down"
	case d.Reason == storage.EndConnectionLost:
		return "lost their connections together"
	}
	return "went silent together"
}

var whyOffline = map[storage.EndReason]string{
	storage.EndTimeout:        "It went silent, and timed out.",
	storage.EndDisconnect:     "It disconnected, and has not come back.",
	storage.EndConnectionLost: "Its connection was closed without a goodbye.",
	storage.EndTakenOver:      "Another client took its id.",
	storage.EndKicked:         "It was kicked, and has not come back.",
	storage.EndProtocolError:  "It was dropped for breaking the protocol.",
	storage.EndSlowConsumer:   "It was dropped for not reading what it was sent.",
	storage.EndShutdown:       "It has not come back since the broker was stopped.",
	storage.EndBrokerCrash:    "It has not come back since the broker crashed.",
	storage.EndRestore:        "It has not come back since the audit was restored.",
	storage.EndGateway:        "It went with its gateway.",
}

// why says what else is known of a problem.
func (k *Desk) why(p *problem, now time.Time) string {
	d := p.device
	switch {
	case p.kind() == storage.AlertOverdue:
		return "It was last heard at " + k.config.Style.clock(d.LastSeenAt, now) + "."
	case p.straggler:
		return "The others that went with it are back."
	case p.class == absent:
		return whyOffline[d.Reason]
	case p.class == stale && d.DataTopic != "":
		return "It is connected, but silent on " + quote(d.DataTopic) + "."
	case p.class == stale:
		return "It is still connected."
	case p.class == neverSeen:
		return "It is in the inventory."
	case p.class == conflict:
		return fmt.Sprintf("They connect from %s and %s.", quote(d.RivalAddr), quote(d.RemoteAddr))
	case p.class == refused:
		return fmt.Sprintf("It tries from %s, and the reason is: %s.", quote(peertext.Host(p.refusal.addr)), p.refusal.reason)
	}
	return ""
}

var endings = map[ending]string{
	forgotten:    "forgotten",
	unwatched:    "no longer watched",
	closed:       "closed by an operator",
	gaveUp:       "no longer trying to connect",
	entryRemoved: "no longer watched",
	merged:       "still away, and moved to the alert about its site",
}

func (k *Desk) resolvedText(t *ticket, now time.Time) string {
	end, say := now, phrases[t.alert.Kind]
	if t.ending != entryRemoved && !t.lastLeft.IsZero() {
		end = t.lastLeft
	}
	after, total := span(end.Sub(t.alert.Since)), wording.Count(len(t.alert.Devices), "device")
	switch {
	case t.ending != back && t.back == 0:
		return fmt.Sprintf("%s: %s, after %s.", t.Label, endings[t.ending], after)
	case t.alert.Kind == storage.AlertBroker:
		return fmt.Sprintf("%s is over, after %s.", t.Label, after)
	case t.back < len(t.alert.Devices) && len(t.covered) > 0:
		return fmt.Sprintf("%s: %d of %s are back, after %s. Still away: %s.", t.Label, t.back, total, after, k.some(t.stragglers()))
	case t.back < len(t.alert.Devices) && t.ending != back:
		return fmt.Sprintf("%s: %d of %s %s, after %s. The rest: %s.", t.Label, t.back, total, say.manyOver, after, endings[t.ending])
	case t.Form == incident:
		return fmt.Sprintf("%s: all %s are back, after %s.", t.Label, total, after)
	case t.Form == single, t.Form == gateway:
		return fmt.Sprintf("%s %s, after %s.", t.Label, say.oneOver, after)
	}
	return fmt.Sprintf("%s %s, after %s.", t.Label, say.manyOver, after)
}

// some names the first few of some problems' devices.
func (k *Desk) some(problems []*problem) string {
	var names []string
	for _, p := range problems[:min(len(problems), examples)] {
		names = append(names, k.deviceName(p.id))
	}
	return list(names, len(problems))
}

func list(names []string, total int) string {
	text := strings.Join(names[:min(total, examples)], ", ")
	if total > examples {
		text += fmt.Sprintf(" and %d more", total-examples)
	}
	return text
}

func sentences(first, more string) string { return strings.TrimSpace(first + " " + more) }
