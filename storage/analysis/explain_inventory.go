package analysis

import (
	"strings"

	"github.com/keepwatch/keepwatch/internal/wording"
)

// neverSeen tells of a listed device that presence has not met.
func (t *explainer) neverSeen() {
	d := t.Device
	who, since := wording.Device(d.ClientID, d.Name), t.clock(d.Since)
	if len(t.Sessions) == 0 {
		t.say("%s has been in the inventory since %s, and has never connected.", who, since)
	} else {
		t.say("%s has been in the inventory since %s, and has not been seen.", who, since)
		t.say("Its id last connected at %s, in a session that a rule ignored or that was forgotten.", t.clock(t.Sessions[0].ConnectedAt))
	}
	t.refusals()
	if len(t.Sessions)+len(t.Refusals) == 0 {
		t.say("No connection with its id was refused. Check that it has power, the broker's address, and exactly this client id.")
		if strings.Contains(d.ClientID, "/") {
			t.say("If it is a gateway's child, check that a children rule matches the topic that the gateway publishes for it.")
		}
	}
}
