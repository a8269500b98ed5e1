package triage

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// A memo is what another run needs to take an alert over. It is kept in the alert's key.
type memo struct {
	Form  form   `json:"form"`
	Label string `json:"label"` // what the texts call its subject
	// Until is when the last of its devices went, in Unix milliseconds. One that went
	// later has been back in between, and is no longer covered.
	Until   int64  `json:"until,omitempty"`
	Trouble string `json:"trouble,omitempty"` // the key of a broker's
}

func (m memo) key() string {
	encoded, _ := json.Marshal(m) // strings and numbers cannot fail
	return string(encoded)
}

func memoOf(a storage.Alert) (m memo) {
	_ = json.Unmarshal([]byte(a.Key), &m) // without one, it still covers its devices
	return m
}

// Alerts returns those that have not been resolved, for [Desk.Restore].
func (k *Desk) Alerts() (open []storage.Alert) {
	for _, t := range k.openTickets() {
		a := t.alert
		a.Key = t.key()
		open = append(open, a)
	}
	return open
}

// Restore is the first [Desk.Sync] of a desk that takes over the entry's open alerts. What
// they cover is not told again.
func (k *Desk) Restore(open []storage.Alert, all []storage.Device, now time.Time) {
	newestFirst := func(a, b storage.Alert) int { return cmp.Or(b.FiredAt.Compare(a.FiredAt), cmp.Compare(b.ID, a.ID)) }
	for _, a := range slices.SortedFunc(slices.Values(open), newestFirst) {
		t := k.newTicket(a, memoOf(a))
		t.alert.Devices = slices.Clip(a.Devices)
		k.tickets[a.ID] = t
		k.timers.set(&t.timer, now)
		if a.Kind == storage.AlertBroker {
			k.restore(t, subject{broker, t.Trouble}, now).trouble = &Trouble{Key: t.Trouble}
		}
		for _, id := range a.Devices {
			s := subject{classOf(a.Kind), id}
			d, _ := find(all, id)
			wentAgain := s.class == absent && t.Form != single && isAway(d) && d.Since.UnixMilli() > t.Until
			if wentAgain || k.problems[s] != nil {
				t.back, t.lastLeft = t.back+1, now
				continue
			}
			k.restore(t, s, now).device = d
		}
	}
	k.Sync(all, now)
}

func (k *Desk) restore(t *ticket, s subject, now time.Time) *problem {
	p := k.problem(s)
	if p.ticket != nil { // two runs have told of it
		delete(p.ticket.covered, p)
	}
	p.phase, p.ticket, p.since, t.covered[p] = told, t, t.alert.Since, struct{}{}
	if s.class == refused {
		k.noteRefusal(p, storage.Refusal{Tally: storage.Tally{LastAt: t.alert.FiredAt}}, now)
	}
	return p
}
