// Package triage decides which problems are told, for one entry of the alerts.
//
// A [Desk] is passive. It is handed the state of each device that changes, and the time,
// and says when it next wants to be called. It reads no clock and no database. Since it
// goes by states and not by changes, one [Desk.Sync] makes up for any that it has missed.
//
// A problem is one thing that is wrong with one device or broker. It waits out the
// hold-down, and is then covered by exactly one alert, which it may share with others of
// the same cause. An alert is resolved when it covers nothing any more.
//
//	device.go   which problems a device has     cause.go   which problems share an alert
//	problem.go  the life of a problem           storm.go   too many alerts become a summary
//	broker.go   the brokers' own problems       ticket.go  the life of an alert
//	restore.go  taking over from another run    text.go    the words
//	waves.go    waiting for the next timeouts
package triage

import (
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/internal/outage"
	"github.com/keepwatch/keepwatch/storage"
)

// Gather is how long a decision waits for others that are about to fall due, so that
// what happened together is told together.
const Gather = 400 * time.Millisecond

// A Sink takes what a [Desk] decides. Its methods must not call the desk.
type Sink interface {
	// Fire returns the alert with its id.
	Fire(storage.Alert) storage.Alert
	// Update records that an alert has more devices or another key. Nobody is told.
	Update(storage.Alert)
	Resolve(storage.Alert)
}

// Config configures a [Desk]. All of it is required but Down.
type Config struct {
	Name  string
	Kinds []storage.AlertKind
	For   time.Duration // the hold-down

	// Selects reports whether the entry is about a device.
	Selects func(storage.Device) bool
	// Muted reports whether a device is not to be told of now. It is asked about the zero
	// Device for a broker. Call [Desk.Unmuted] when an answer may have turned false.
	Muted func(storage.Device) bool
	// NameOf returns a device's name in the inventory, or "".
	NameOf func(clientID string) string
	// Sessions returns the open sessions as they are now, and Session one of them.
	Sessions func() []storage.Session
	Session  func(clientID string) (storage.Session, error)

	// Down is the latest stretch in which no broker ran, so that no device could come back.
	Down  storage.Window
	Style *Style
	Sink  Sink
}

// A Desk holds the problems and alerts of one entry. It is not safe for concurrent use.
type Desk struct {
	config   Config
	problems map[subject]*problem
	absentAt map[place]map[*problem]struct{} // the absences that are not over
	troubles map[string]*problem             // the brokers' problems
	tickets  map[int64]*ticket
	timers   timers

	due      []*problem                         // found by the present Tick
	sessions map[outage.Place][]storage.Session // read by the present Tick, if it needs them
	storms   map[stormKey]*storm
}

// New returns a desk that knows of nothing wrong.
func New(config Config) *Desk {
	return &Desk{
		config:   config,
		problems: map[subject]*problem{},
		absentAt: map[place]map[*problem]struct{}{},
		troubles: map[string]*problem{},
		tickets:  map[int64]*ticket{},
		storms:   map[stormKey]*storm{},
	}
}

// Next returns when to call [Desk.Tick], or the zero time if nothing is waited for.
func (k *Desk) Next() time.Time {
	if len(k.timers) == 0 {
		return time.Time{}
	}
	return k.timers[0].at.Add(Gather)
}

// Tick fires and resolves what is due. Only it and [Desk.Close] call the sink.
func (k *Desk) Tick(now time.Time) {
	for k.timers.ringing(now) {
		for k.timers.ringing(now) {
			k.timers.pop().ring(k, now)
		}
		due := k.due
		k.due = nil
		k.tell(due, now)
	}
	k.sessions = nil
}

// Stalled takes a stall of the broker out of the hold-downs that it interrupted, since no
// device could come back meanwhile.
func (k *Desk) Stalled(s storage.Stall) {
	began := s.EndedAt.Add(-s.Duration)
	for _, p := range k.problems {
		if p.phase == waiting && p.class != broker && p.since.Before(s.EndedAt) && p.dueAt.After(began) {
			p.dueAt, p.wave = p.dueAt.Add(s.EndedAt.Sub(later(began, p.since))), nil
			k.wait(p, p.at)
		}
	}
}

// Unmuted has the problems that were muted looked at again.
func (k *Desk) Unmuted(now time.Time) {
	for _, p := range k.problems {
		switch {
		case p.phase != muted:
		case p.class == broker && !p.trouble.Until.IsZero(): // it is not still wrong
			k.end(p, back, now)
		default:
			k.wait(p, now)
		}
	}
}

// Close resolves every alert, since the entry is gone.
func (k *Desk) Close(now time.Time) {
	for _, t := range k.openTickets() {
		t.ending = entryRemoved
		k.resolve(t, now)
	}
}

func (k *Desk) takes(kind storage.AlertKind) bool { return slices.Contains(k.config.Kinds, kind) }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
