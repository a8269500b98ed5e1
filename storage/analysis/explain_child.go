package analysis

import (
	"cmp"

	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
)

// This file tells of the child of a gateway, and of data that was missed.

// gateway returns the one that the device is a child of, or "".
func (w Why) gateway() string {
	if w.Then != nil {
		return w.session().Gateway()
	}
	return cmp.Or(w.Device.Gateway, w.session().Gateway())
}

// childCause is cause for a child, which has no connection to tell of.
func (t *explainer) childCause() {
	d, s := t.Device, t.session()
	t.say("It is a child of the gateway %s.", wording.Quote(t.gateway()))
	if d.State != storage.Online {
		if s.EndReason != d.Reason { // the audit has yet to hear, or has been pruned
			s = storage.Session{EndReason: d.Reason, EndedAt: d.Since}
		}
		t.childEnd(s)
		return
	}
	if s.ID != 0 && s.LastPacket == "" && !d.LastSeenAt.After(s.ConnectedAt) {
		t.say("No message of it is on record since the gateway came back at %s.", t.clock(s.ConnectedAt))
	}
	if s.Timeout > 0 {
		t.say("Its limit is %s.", wording.Duration(s.Timeout))
	} else if s.ID != 0 {
		t.say("No rule says how often it publishes, so its silence will never be noticed.")
	}
}

// childEnd tells how a session of a child ended.
func (t *explainer) childEnd(s storage.Session) {
	switch at := t.clock(s.EndedAt); {
	case s.EndReason == storage.EndTimeout && t.Timeout != nil:
		t.say("At %s it had published nothing%s within its limit of %s, while the gateway was connected.",
			at, onTopic(t.Timeout.Topic), wording.Duration(t.Timeout.Limit))
	case s.EndReason == storage.EndTimeout:
		t.say("At %s it had published nothing within its limit, while the gateway was connected.", at)
	case s.EndReason == storage.EndTakenOver:
		t.say("A client connected with its id at %s.", at)
	case s.EndReason == storage.EndKicked:
		t.say("A rule stopped it from being watched at %s.", at)
	default:
		t.say("The gateway went at %s, so that is why it could not be heard; the time does not count against it.", at)
	}
}

// childMoment tells of a past moment that fell between two sessions of a child.
func (t *explainer) childMoment() {
	s := t.session()
	t.say("It was a child of the gateway %s.", wording.Quote(s.Gateway()))
	t.childEnd(s)
	if !t.Then.NextAt.IsZero() {
		t.say("It was next online at %s.", t.clock(t.Then.NextAt))
	}
}

// onTopic returns words that name a topic filter, if there is one.
func onTopic(filter string) string {
	if filter == "" {
		return ""
	}
	return " on " + wording.Quote(filter)
}
