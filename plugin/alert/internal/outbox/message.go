package outbox

import (
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// A message is one event of an alert, for one receiver.
type message struct {
	storage.Delivery
	alert *tracked

	// It is first sent when the recorder has closed saved, or at sendBy if that is sooner.
	saved  <-chan struct{}
	sendBy time.Time
}

// message returns nil if there is none.
func (t *tracked) message(receiver string, event storage.AlertEvent) *message {
	for _, m := range t.messages {
		if m.Receiver == receiver && m.Event == event {
			return m
		}
	}
	return nil
}

// newMessage adds a pending message, in place of any that was dropped.
func (t *tracked) newMessage(receiver string, event storage.AlertEvent) *message {
	old := t.message(receiver, event)
	m := &message{alert: t, Delivery: storage.Delivery{AlertID: t.ID, Receiver: receiver, Event: event, State: storage.DeliveryPending}}
	t.messages = append(slices.DeleteFunc(t.messages, func(m *message) bool { return m == old }), m)
	return m
}

// deliveredTo reports whether a receiver has taken the alert's firing.
func (t *tracked) deliveredTo(receiver string) bool {
	m := t.message(receiver, storage.AlertFiring)
	return m != nil && m.State == storage.DeliveryDelivered
}

// finished reports whether nothing more will happen to the alert.
func (t *tracked) finished() bool {
	return t.Resolved() && !slices.ContainsFunc(t.messages, (*message).pending)
}

func (m *message) pending() bool { return m.State == storage.DeliveryPending }

// blocked reports whether m is a resolution whose firing has yet to be delivered.
func (m *message) blocked() bool {
	firing := m.alert.message(m.Receiver, storage.AlertFiring)
	return firing != nil && firing != m && firing.pending()
}

// content returns the alert as of m's event.
func (m *message) content() storage.Alert {
	a := m.alert.Alert
	if m.Event == storage.AlertFiring {
		a.ResolvedAt, a.ResolvedText = time.Time{}, ""
	}
	return a
}
