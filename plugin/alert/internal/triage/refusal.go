package triage

import (
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// refusalLapse is the time without a try after which a device counts as having given up.
const refusalLapse = 15 * time.Minute

// A refusal is the latest that a device met with. Its timer is set for when it lapses.
type refusal struct {
	timer
	problem *problem
	reason  storage.RefusalReason
	addr    string
	lastAt  time.Time
}

// letIn reports whether a device is connected, or has been since a time.
func letIn(d storage.Device, since time.Time) bool {
	return d.State.Connected() || d.LastSeenAt.After(since)
}

// Refused takes in that a connection in the name of a known device was refused. If the
// device is connected, that was someone else.
func (k *Desk) Refused(d storage.Device, r storage.Refusal, now time.Time) {
	if !k.takes(storage.AlertRefused) || letIn(d, r.LastAt) || !k.config.Selects(d) {
		return
	}
	p := k.problem(subject{refused, d.ClientID})
	p.device = d
	k.noteRefusal(p, r, now)
	if p.wrong() {
		return
	}
	k.begin(p, r.LastAt, now)
	// It is told in place of the device's absence, so it must not be later.
	if away := k.problems[subject{absent, d.ClientID}]; p.phase == waiting && away != nil && away.phase == waiting {
		p.dueAt = earlier(p.dueAt, away.dueAt)
		k.wait(p, now)
	}
}

func (k *Desk) noteRefusal(p *problem, r storage.Refusal, now time.Time) {
	if p.refusal == nil {
		p.refusal = &refusal{problem: p}
		p.refusal.owner = p.refusal
	}
	p.refusal.reason, p.refusal.addr, p.refusal.lastAt = r.Reason, r.RemoteAddr, r.LastAt
	k.timers.set(&p.refusal.timer, now.Add(refusalLapse))
}

func (r *refusal) ring(k *Desk, now time.Time) { k.end(r.problem, gaveUp, now) }

// refusalEnded lets what a refusal has eclipsed be told.
func (k *Desk) refusalEnded(p *problem, now time.Time) {
	k.timers.stop(&p.refusal.timer)
	for _, c := range [...]class{absent, neverSeen} {
		if other := k.problems[subject{c, p.id}]; other != nil && other.phase == eclipsed {
			k.wait(other, now)
		}
	}
}
