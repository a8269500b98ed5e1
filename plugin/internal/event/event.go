// Package event holds what the hook reports, and the [Stream] that carries it to
// the audit and to callbacks.
package event

import "github.com/keepwatch/keepwatch/storage"

// An Event is one of the types below. Package plugin says what each means.
type Event interface {
	// record writes the event to the audit.
	record(*storage.Run)
}

// Connected reports that a session lease was granted.
type Connected struct{ storage.Session }

// TimedOut reports a silence that outlasted its limit.
type TimedOut struct{ storage.Timeout }

// Ended reports that a session is over.
type Ended struct{ storage.Session }

// Stalled reports that the broker is running again after a pause.
type Stalled struct{ storage.Stall }

// PresenceChanged reports a device's new state, flags or group.
type PresenceChanged struct{ storage.Device }

// Forgotten reports that a device has been taken out of presence.
type Forgotten struct {
	ClientID  string
	SessionID int64 // its last
	Seq       int64
}

// Refused reports connections that were refused, as a tally that has begun or grown.
type Refused struct {
	storage.Refusal
	Added  int64 // how many came since the last event about this tally
	Serial int64 // tells the tally from the hook's others
}

// PublishDenied is Refused for publishes that the ACL denied.
type PublishDenied struct {
	storage.Denial
	Added, Serial int64
}

// AlertChanged reports that an alert has fired or been resolved.
type AlertChanged struct{ storage.Alert }

// ProtocolError is what was wrong with a session that has ended as one. It goes to
// the audit alone.
type ProtocolError struct {
	Session storage.Session
	Cause   error
}

func (AlertChanged) record(*storage.Run)        {} // its sender does
func (e Refused) record(r *storage.Run)         { r.Refused(e.Serial, e.Refusal) }
func (e PublishDenied) record(r *storage.Run)   { r.Denied(e.Serial, e.Denial) }
func (e ProtocolError) record(r *storage.Run)   { r.BrokeProtocol(e.Session, e.Cause.Error()) }
func (e Connected) record(r *storage.Run)       { r.Began(e.Session) }
func (e TimedOut) record(r *storage.Run)        { r.TimedOut(e.Timeout) }
func (e Ended) record(r *storage.Run)           { r.Ended(e.Session) }
func (e Stalled) record(r *storage.Run)         { r.Stalled(e.Stall) }
func (e PresenceChanged) record(r *storage.Run) { r.DeviceChanged(e.Device) }
func (e Forgotten) record(r *storage.Run)       { r.DeviceForgotten(e.ClientID, e.SessionID, e.Seq) }
