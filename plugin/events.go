package plugin

import "github.com/keepwatch/keepwatch/plugin/internal/event"

// An Event is a [Connected], [TimedOut], [Ended], [Stalled], [Refused] or
// [PublishDenied], and with presence on, also a [PresenceChanged], [Forgotten] or
// [AlertChanged]. With a store, it can also be a [MutesChanged].
//
// Events come in the order in which they happened. Each session is Connected
// once and Ended once, and is Ended before the next with its client id is
// Connected. On a shared store, those about presence, alerts and mutes cover
// every broker's
// devices, and the rest this broker's.
type Event = event.Event

// Connected reports that a session lease was granted. It embeds a storage.Session.
type Connected = event.Connected

// TimedOut reports a silence that outlasted its limit. If it was enforced,
// [Ended] comes next. It embeds a storage.Timeout.
type TimedOut = event.TimedOut

// Ended reports that a session is over. Its will may still be on its way. It embeds
// a storage.Session.
type Ended = event.Ended

// Stalled reports that the broker is running again after a pause. It embeds a
// storage.Stall.
type Stalled = event.Stalled

// Refused reports refused connections. It embeds a storage.Refusal, which is a tally of
// those that are alike, and comes about 100 ms after the tally has begun or grown, or
// later in a storm. Added says by how many, and Serial tells the tally from others.
type Refused = event.Refused

// PublishDenied is [Refused] for publishes that the ACL denied. It embeds a storage.Denial.
type PublishDenied = event.PublishDenied

// PresenceChanged reports a device's new state, flags or group. It follows the
// event that caused it. It embeds a storage.Device.
type PresenceChanged = event.PresenceChanged

// Forgotten reports that a device has been taken out of presence. It has the
// device's ClientID, its last SessionID, and the Seq of this change.
type Forgotten = event.Forgotten

// AlertChanged reports that an alert has fired or been resolved, if package alert watches
// the hook. It embeds a storage.Alert.
type AlertChanged = event.AlertChanged

// Subscribe has f called with every event from now on, in order, on a goroutine
// of its own. If f panics or blocks, nothing else suffers; once 250,000 events
// are waiting for it, it misses the next. After cancel, f gets only the events
// that were already waiting.
func (h *Hook) Subscribe(f func(Event)) (cancel func()) {
	h.line.Lock()
	defer h.line.Unlock()
	sub := h.line.Events.Subscribe(f)
	return func() {
		h.line.Lock()
		defer h.line.Unlock()
		h.line.Events.Unsubscribe(sub)
	}
}
