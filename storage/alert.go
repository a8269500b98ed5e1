package storage

import "time"

// An AlertKind says what sort of problem an [Alert] is about.
type AlertKind string

// The kinds of alert.
const (
	AlertOffline    AlertKind = "offline"
	AlertStale      AlertKind = "stale"
	AlertOverdue    AlertKind = "overdue"
	AlertNeverSeen  AlertKind = "never_seen"
	AlertFlapping   AlertKind = "flapping"
	AlertIDConflict AlertKind = "id_conflict"
	AlertRefused    AlertKind = "refused"
	AlertIncident   AlertKind = "incident" // of a group or an address
	AlertBroker     AlertKind = "broker"
)

// AlertKinds lists every AlertKind.
func AlertKinds() []AlertKind {
	return []AlertKind{
		AlertOffline, AlertStale, AlertOverdue, AlertNeverSeen, AlertFlapping, AlertIDConflict, AlertRefused, AlertIncident, AlertBroker,
	}
}

// An Alert is a problem that has lasted long enough to tell someone.
type Alert struct {
	ID       int64
	Name     string // of the entry that selected it
	Kind     AlertKind
	Group    string
	ClientID string   // "" unless it is about one device or gateway
	Devices  []string // all that it is about
	Key      string   // how a broker recognizes the problem after a restart

	Since      time.Time // when the problem began
	FiredAt    time.Time
	ResolvedAt time.Time // zero while it is open

	// The texts are plain, and hold names that devices chose. Escape them for where they go.
	Text, ResolvedText string
	Link               string // to the dashboard, if its address is known
	Node               string // the broker that fired it

	Deliveries []Delivery // set by queries
}

// Resolved reports whether the problem is over.
func (a Alert) Resolved() bool { return !a.ResolvedAt.IsZero() }

// Event returns the latest thing to have happened to the alert.
func (a Alert) Event() AlertEvent {
	if a.Resolved() {
		return AlertResolved
	}
	return AlertFiring
}

// EventAt returns the time of that event.
func (a Alert) EventAt() time.Time {
	if a.Resolved() {
		return a.ResolvedAt
	}
	return a.FiredAt
}

// Message returns the text of that event.
func (a Alert) Message() string {
	if a.Resolved() {
		return a.ResolvedText
	}
	return a.Text
}

// An AlertEvent is one of the two messages that an alert gives rise to.
type AlertEvent string

// The events of an alert, in their order.
const (
	AlertFiring   AlertEvent = "firing"
	AlertResolved AlertEvent = "resolved"
)

// A Delivery is one message to one receiver.
type Delivery struct {
	AlertID  int64
	Receiver string // such as webhook; never its URL
	Event    AlertEvent
	State    DeliveryState
	Attempts int
	TriedAt  time.Time // of the latest attempt
	Error    string    // why that failed, or why the message was dropped
}

// A DeliveryState says how far a [Delivery] has got.
type DeliveryState string

// The states of a delivery.
const (
	DeliveryPending   DeliveryState = "pending"
	DeliveryDelivered DeliveryState = "delivered"
	DeliveryDropped   DeliveryState = "dropped" // its receiver was removed, or too many were waiting
)
