package triage

import (
	"slices"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// deviceClasses are those of a device's problems.
var deviceClasses = [...]class{absent, stale, neverSeen, flapping, conflict, refused}

func isAway(d storage.Device) bool { return d.State == storage.Offline || d.State == storage.Overdue }

// cutOff reports whether a device is offline because its broker went down.
func cutOff(d storage.Device) bool {
	return d.Reason == storage.EndShutdown || d.Reason == storage.EndBrokerCrash || d.Reason == storage.EndRestore
}

// Observe takes in the present state of a device.
func (k *Desk) Observe(d storage.Device, now time.Time) {
	if !k.config.Selects(d) {
		k.drop(d.ClientID, unwatched, now)
		return
	}
	k.observeAbsence(d, now)
	k.observe(neverSeen, d, d.State == storage.NeverSeen, d.Since, now)
	k.observe(flapping, d, d.Flapping, now, now)
	k.observe(conflict, d, d.RivalAddr != "", now, now)
	// Going away does not bring the data back.
	wasStale := k.problems[subject{stale, d.ClientID}].wrong()
	k.observe(stale, d, d.State == storage.Stale || wasStale && isAway(d), d.Since, now)

	if p := k.problems[subject{refused, d.ClientID}]; p.wrong() && !letIn(d, p.refusal.lastAt) {
		p.device = d
	} else {
		k.recover(p, false, now)
	}
}

func (k *Desk) observe(c class, d storage.Device, wrong bool, since, now time.Time) {
	s := subject{c, d.ClientID}
	if !wrong || !k.takes(storage.AlertKind(c)) {
		k.recover(k.problems[s], false, now)
		return
	}
	p := k.problem(s)
	p.device = d
	switch {
	case !p.wrong():
		k.begin(p, since, now)
	case p.parked():
		k.wait(p, now)
	}
}

func (k *Desk) observeAbsence(d storage.Device, now time.Time) {
	s := subject{absent, d.ClientID}
	p := k.problems[s]
	if !isAway(d) {
		k.recover(p, d.Flapping, now)
		if p != nil {
			k.unfile(p)
		}
		return
	}
	if !k.takes(storage.AlertOffline) && !k.takes(storage.AlertOverdue) && !k.takes(storage.AlertIncident) {
		return
	}
	if p.wrong() && p.ticket == nil && d.SessionID != p.device.SessionID { // it has been back, unobserved
		k.end(p, back, now)
	}
	p = k.problem(s)
	p.device = d
	switch {
	case !p.wrong():
		k.begin(p, d.Since, now)
	case p.parked():
		k.wait(p, now)
	}
	k.file(p)
	if p.ticket != nil {
		k.extend(p.ticket, p, now)
	}
}

// Forget takes in that a device is no longer known.
func (k *Desk) Forget(clientID string, now time.Time) { k.drop(clientID, forgotten, now) }

func (k *Desk) drop(clientID string, how ending, now time.Time) {
	for _, c := range deviceClasses {
		k.end(k.problems[subject{c, clientID}], how, now)
	}
}

// Sync takes in the state of every device, in order of client id.
func (k *Desk) Sync(all []storage.Device, now time.Time) {
	for s := range k.problems {
		if _, known := find(all, s.id); !known && s.class != broker {
			k.Forget(s.id, now)
		}
	}
	for _, d := range all {
		k.Observe(d, now)
	}
}

func find(all []storage.Device, clientID string) (storage.Device, bool) {
	i, known := slices.BinarySearchFunc(all, clientID, func(d storage.Device, id string) int { return strings.Compare(d.ClientID, id) })
	if !known {
		return storage.Device{}, false
	}
	return all[i], true
}

// Dismiss takes in that an operator has closed the incident of some devices, at a time.
// Nothing more is said of them until they have been back.
func (k *Desk) Dismiss(clientIDs []string, closedAt, now time.Time) {
	for _, id := range clientIDs {
		p := k.problems[subject{absent, id}]
		if !p.wrong() || p.device.Since.After(closedAt) {
			continue
		}
		if t := p.ticket; t != nil && t.Form != single { // take along what the audit does not count, such as children
			k.dismissFollowers(t, id, now)
		}
		k.dismiss(p, now)
	}
}

func (k *Desk) dismissFollowers(t *ticket, gatewayID string, now time.Time) {
	for p := range k.absentAt[place{gateway: gatewayID}] {
		if p.ticket == t {
			k.dismiss(p, now)
		}
	}
}

func (k *Desk) dismiss(p *problem, now time.Time) {
	if p.ticket != nil {
		p.endedAt = now
		k.release(p, closed, now)
	}
	k.park(p, dismissed)
}

// OldestAbsence returns when the longest absence that is not dismissed began. It is zero
// if there is none.
func (k *Desk) OldestAbsence() (since time.Time) {
	for _, here := range k.absentAt {
		for p := range here {
			if p.phase != dismissed && (since.IsZero() || p.device.Since.Before(since)) {
				since = p.device.Since
			}
		}
	}
	return since
}

// isEclipsed reports whether another problem of the device is told in place of p.
func (k *Desk) isEclipsed(p *problem) bool {
	switch p.class {
	case absent, neverSeen:
		return k.problems[subject{refused, p.id}].wrong()
	case stale:
		return isAway(p.device)
	case flapping, conflict: // unless it has been connected since it fell due
		return isAway(p.device) && !p.device.Since.After(p.dueAt)
	default:
		return false
	}
}
