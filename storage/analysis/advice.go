package analysis

import (
	"fmt"
	"math"
	"time"

	"github.com/keepwatch/keepwatch/internal/wording"
)

// An AdviceKind is what is wrong with a keepalive.
type AdviceKind string

// The kinds of advice.
const (
	AdviceIdleCut     AdviceKind = "idle_cut"     // a NAT or proxy closes or resets idle connections
	AdviceIdleDrop    AdviceKind = "idle_drop"    // one forgets them, and tells neither end
	AdviceLatePing    AdviceKind = "late_ping"    // gaps between packets come close to the limit
	AdviceUnseenDeath AdviceKind = "unseen_death" // there is no keepalive, or one of hours
)

// byHarm has the kinds from the most harmful to the least.
var byHarm = []AdviceKind{AdviceIdleCut, AdviceIdleDrop, AdviceLatePing, AdviceUnseenDeath}

// Advice is a keepalive that is set wrongly, on one device or across a group.
// The text of its methods is as harmless as that of [Why.Sentences].
type Advice struct {
	Kind      AdviceKind
	ClientIDs []string // the devices that it is true of, in order; never empty
	Name      string   // of the device in the inventory, unless the finding is a group's
	Group     string   // theirs
	GroupSize int      // all its devices, if the finding is the group's; otherwise 0

	Keepalive time.Duration // in force; 0 if there is none
	Limit     time.Duration // the silence that ends a session; 0 is unlimited
	CanBeTold bool          // all speak MQTT 5, so the broker can give them another keepalive

	Sessions   int           // that show it,
	Examined   int           // of this many
	Idle       time.Duration // the median silence at the end of sessions that were cut or dropped
	LongestGap time.Duration // between two packets
}

// usualKeepalive is the default of most clients.
const usualKeepalive = time.Minute

// Suggested returns the keepalive to set, in whole seconds.
func (a Advice) Suggested() time.Duration {
	keepalive := usualKeepalive
	switch a.Kind {
	case AdviceIdleCut:
		keepalive = (a.Idle / 2).Round(time.Second / 2)
	case AdviceIdleDrop:
		keepalive = a.Keepalive / 2
		if a.LongestGap >= 10*time.Second { // long enough to be a keepalive, and known to be safe
			keepalive = min(keepalive, a.LongestGap)
		}
	case AdviceLatePing:
		keepalive = max(a.LongestGap.Round(time.Second), a.Keepalive)
		if !a.limitTooShort() {
			keepalive = max(keepalive, a.Keepalive+time.Second)
		}
	}
	return max(keepalive.Truncate(time.Second), time.Second)
}

// limitTooShort reports whether the broker allows less silence than MQTT does.
func (a Advice) limitTooShort() bool { return a.Keepalive == 0 || a.Limit < a.Keepalive*3/2 }

// Subject names the device, or the group and how much of it.
func (a Advice) Subject() string {
	if a.GroupSize == 0 {
		return wording.Device(a.ClientIDs[0], a.Name)
	}
	return fmt.Sprintf("Group %s, %d of %s", wording.Quote(a.Group), len(a.ClientIDs), wording.Count(a.GroupSize, "device"))
}

// Evidence says what was seen, and what it points to.
func (a Advice) Evidence() string {
	sessions := fmt.Sprintf("%d of %s", a.Sessions, wording.Count(a.Examined, "recent session"))
	keepalive := "the keepalive of " + wording.Duration(a.Keepalive)
	switch {
	case a.Kind == AdviceIdleCut:
		if a.Keepalive == 0 {
			keepalive = "a keepalive of 0"
		}
		return fmt.Sprintf("%s were closed after %s without a packet: a NAT or proxy seems to cut idle connections, and %s does not prevent it.",
			sessions, wording.Duration(a.Idle), keepalive)
	case a.Kind == AdviceIdleDrop:
		return fmt.Sprintf("%s went silent at the same age, and no ping ever arrived: a NAT or firewall seems to drop idle connections sooner than %s, unless no ping is sent.",
			sessions, keepalive)
	case a.Kind == AdviceLatePing && a.limitTooShort():
		return fmt.Sprintf("In %s, gaps between packets reach %s, close to the limit of %s: the broker allows too little silence.",
			sessions, wording.Duration(a.LongestGap), wording.Duration(a.Limit))
	case a.Kind == AdviceLatePing:
		return fmt.Sprintf("In %s, gaps between packets reach %s, close to the limit of %s: pings come late, so %s is too short.",
			sessions, wording.Duration(a.LongestGap), wording.Duration(a.Limit), keepalive)
	case a.Limit == 0:
		return fmt.Sprintf("With a keepalive of %s and no limit on silence, a death goes unseen unless TCP notices it.", wording.Duration(a.Keepalive))
	}
	return fmt.Sprintf("With %s, a death would go unseen for up to %s.", keepalive, wording.Duration(a.Limit))
}

// Remedy says what to set, on the device or on the broker.
func (a Advice) Remedy() string {
	if a.Kind == AdviceLatePing {
		return a.moreSilence()
	}
	keepalive := a.Suggested()
	text := fmt.Sprintf("Set the keepalive to %d s on the device", keepalive/time.Second)
	if a.CanBeTold {
		text += fmt.Sprintf(", or set keepalive.max: %s, which MQTT 5 clients are told", setting(keepalive))
	}
	switch {
	case a.Kind == AdviceIdleCut && a.Keepalive > 0:
		return text + fmt.Sprintf(". Or raise the proxy's idle timeout above %s.", wording.Duration(a.Keepalive*3/2))
	case a.Kind == AdviceIdleDrop:
		return text + ". If the drops go on, halve it again. A device that sleeps on purpose needs a rule with wake_every instead."
	case a.Kind == AdviceUnseenDeath && !a.CanBeTold:
		return text + ". If it cannot be changed but reports regularly, give it a rule with max_silence or publish_every."
	}
	return text + "."
}

// moreSilence is the remedy for close calls: a limit of which they are two thirds.
func (a Advice) moreSilence() string {
	limit := (a.LongestGap * 3 / 2).Round(time.Second)
	if a.limitTooShort() {
		return fmt.Sprintf("Allow %s of silence: raise the rule's max_silence, keepalive.multiplier or keepalive.max, whichever sets this limit.", wording.Duration(limit))
	}
	// An MQTT 5 client would be told of keepalive.min, and ping later still.
	onBroker := "keepalive.min: " + setting(a.Suggested())
	if a.CanBeTold {
		onBroker = fmt.Sprintf("keepalive.multiplier: %g", math.Ceil(15*a.LongestGap.Seconds()/a.Keepalive.Seconds())/10)
	}
	return fmt.Sprintf("Make the device ping on time, or set its keepalive to %d s and keep its pings as they are. Or set %s on the broker.",
		a.Suggested()/time.Second, onBroker)
}

// setting spells whole seconds as the config file does.
func setting(d time.Duration) string { return fmt.Sprintf("%ds", d/time.Second) }
