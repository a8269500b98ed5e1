package analysis

import (
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
)

// This file tells what put a device in its state.

var endSentences = map[storage.EndReason]string{
	storage.EndTimeout:        "It was dropped at %s for its silence",
	storage.EndDisconnect:     "It disconnected in good order at %s",
	storage.EndConnectionLost: "Its connection was closed or reset at %s, without a DISCONNECT",
	storage.EndTakenOver:      "Another connection took over its id at %s",
	storage.EndKicked:         "It was kicked at %s",
	storage.EndProtocolError:  "It was dropped at %s for breaking a rule of MQTT or of the broker",
	storage.EndSlowConsumer:   "It was dropped at %s because it stopped taking what was sent to it",
	storage.EndShutdown:       "The broker shut down at %s",
	storage.EndBrokerCrash:    "The broker crashed at about %s",
	storage.EndRestore:        "The audit was restored from a backup taken at %s",
}

func (t *explainer) cause() {
	d, s, out := t.Device, t.session(), t.Timeout
	is := func(kind storage.TimeoutKind) bool { return out != nil && out.Kind == kind }
	switch {
	case t.gateway() != "":
		t.childCause()
	case t.unheard():
		t.say("It passed its limit of %s at %s, but timeouts are only observed, so it kept its connection.",
			wording.Duration(out.Limit), t.clock(out.TimedOutAt))
	case d.State == storage.Stale && is(storage.KindData):
		t.say("It is connected, but has published no data%s since %s; its limit is %s.",
			onTopic(out.Topic), t.clock(out.LastSeenAt), wording.Duration(out.Limit))
	case d.State == storage.Stale:
		t.say("It is connected, but its data%s has stopped.", onTopic(d.DataTopic))
	case d.State == storage.Online && s.Timeout > 0:
		t.say("Its limit is %s.", limitOf(s))
	case d.State == storage.Online && s.ID != 0:
		t.say("It has no limit, so silence will never drop it.")
	case d.State == storage.Sleeping:
		t.sleep(s, d.Excused)
	case d.State == storage.Overdue && is(storage.KindWake):
		t.say("It went to sleep, and did not wake within %s.", wording.Duration(out.Limit))
	case d.State == storage.Overdue:
		t.say("It went to sleep, and did not wake in time.")
	case s.EndReason == d.Reason:
		t.end(s)
	default: // its session was pruned, or is not what made it offline
		t.end(storage.Session{EndReason: d.Reason, EndedAt: d.Since})
	}
}

// sleep tells of one that follows s. However s ended, that was no failure.
func (t *explainer) sleep(s storage.Session, excused time.Duration) {
	switch due := s.LastSeenAt.Add(s.Sleep + excused); {
	case s.Sleep == 0:
		t.say("It went to sleep, as its rule allows.")
	case s.EndReason == storage.EndDisconnect:
		t.say("It disconnected in good order, and is due back by %s.", t.clock(due))
	default:
		t.say("It went to sleep without a DISCONNECT, as its rule allows, and is due back by %s.", t.clock(due))
	}
}

// end tells how s ended.
func (t *explainer) end(s storage.Session) {
	if endSentences[s.EndReason] == "" {
		return
	}
	at, out := t.clock(s.EndedAt), t.Timeout
	text := fmt.Sprintf(endSentences[s.EndReason], at)
	switch {
	case s.EndReason == storage.EndTimeout && out != nil && out.Kind == storage.KindData && out.Enforced:
		t.say("It was dropped at %s, after %s without publishing data%s.", at, wording.Duration(out.Limit), onTopic(out.Topic))
	case s.EndReason == storage.EndTimeout && s.Timeout > 0:
		t.say("It was dropped at %s, silent for its limit of %s.", at, limitOf(s))
	case s.EndReason == storage.EndKicked && t.Kick != nil:
		t.say("%s, by %s.", text, actorOf(*t.Kick))
	case s.EndReason == storage.EndKicked:
		t.say("%s, by the operator or the embedding program.", text)
	case t.ProtocolError != "":
		t.say("%s: %s.", text, phrase(t.ProtocolError))
	case t.Then == nil && (s.EndReason == storage.EndShutdown || s.EndReason == storage.EndBrokerCrash || s.EndReason == storage.EndRestore):
		t.say("%s, and it has not connected since.", text)
	default:
		t.say("%s.", text)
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
