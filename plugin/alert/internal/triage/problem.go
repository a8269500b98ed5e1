package triage

import (
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// A subject names a problem: a class, and the client id or the key of a [Trouble].
type subject struct {
	class class
	id    string
}

// A class is a kind of alert, but with offline, overdue and incident as one.
type class storage.AlertKind

const (
	absent    = class(storage.AlertOffline)
	stale     = class(storage.AlertStale)
	neverSeen = class(storage.AlertNeverSeen)
	flapping  = class(storage.AlertFlapping)
	conflict  = class(storage.AlertIDConflict)
	refused   = class(storage.AlertRefused)
	broker    = class(storage.AlertBroker)
)

func classOf(kind storage.AlertKind) class {
	if kind == storage.AlertOverdue || kind == storage.AlertIncident {
		return absent
	}
	return class(kind)
}

// A phase is how far a problem has got. The comments say what its timer is set for.
type phase uint8

const (
	over      phase = iota // forgetting that it was told
	waiting                // the end of the hold-down
	muted                  // nothing: it waits for Desk.Unmuted
	eclipsed               // nothing: another problem of its device says more
	unwanted               // nothing: the entry would take it only as part of an incident
	dismissed              // nothing: an operator has closed its incident
	told                   // nothing: it waits to recover
	settling               // the end of the time for which it must stay away to count as over
)

// A problem that is told again and again has to stay away for longer each time.
const (
	maxSettle = time.Hour
	// rememberFor hold-downs after it is over, a problem still counts as a repeat.
	rememberFor = 30
)

type problem struct {
	timer
	subject
	phase  phase
	ticket *ticket // that covers it, while it is told or settling

	device  storage.Device // as of the latest change while it had the problem
	since   time.Time
	dueAt   time.Time
	endedAt time.Time // while it is settling
	repeats int       // how often it has been told and come to an end

	// straggler is set if it has been left over from an alert whose other devices are back.
	straggler bool
	place     place    // under which it is in Desk.absentAt
	wave      *wave    // that it waits for, or has waited for
	refusal   *refusal // for that class
	trouble   *Trouble // for a broker's
}

func (p *problem) kind() storage.AlertKind {
	if p.class == absent && p.device.State == storage.Overdue {
		return storage.AlertOverdue
	}
	return storage.AlertKind(p.class)
}

// wrong reports whether there is a problem, and it holds now.
func (p *problem) wrong() bool { return p != nil && p.phase != over && p.phase != settling }

// parked reports whether the problem is left untold for a reason that can change.
func (p *problem) parked() bool {
	return p.phase == muted || p.phase == eclipsed || p.phase == unwanted
}

// untold reports whether an alert may take the problem in.
func (p *problem) untold() bool { return p.phase == waiting || p.phase == unwanted }

func (k *Desk) problem(s subject) *problem {
	p := k.problems[s]
	if p == nil {
		p = &problem{subject: s}
		p.owner, k.problems[s] = p, p
		if s.class == broker {
			k.troubles[s.id] = p
		}
	}
	return p
}

// begin starts the hold-down of a problem, or takes it up again if it was settling.
func (k *Desk) begin(p *problem, since, now time.Time) {
	if p.phase == settling {
		p.phase = told
		k.timers.stop(&p.timer)
		return
	}
	p.since, p.straggler, p.wave = since, false, nil
	from := now.Add(-max(now.Sub(since), 0)) // on now's monotonic clock, and not ahead of it
	p.dueAt = from.Add(k.config.For)
	// Unless it was due before the broker went down, it has had no chance to recover.
	if down := k.config.Down; since.Before(down.Until) && (p.dueAt.After(down.Since) || cutOff(p.device)) {
		p.dueAt = earlier(down.Until, now).Add(k.config.For)
	}
	k.wait(p, now)
}

func (k *Desk) wait(p *problem, notBefore time.Time) {
	p.phase = waiting
	k.timers.set(&p.timer, later(p.dueAt, notBefore))
}

func (k *Desk) park(p *problem, why phase) {
	p.phase = why
	k.timers.stop(&p.timer)
}

// recover takes in that a problem no longer holds. If its device is unsteady, it is not
// yet taken to be over.
func (k *Desk) recover(p *problem, unsteady bool, now time.Time) {
	switch {
	case p == nil || p.phase == over:
		return
	case p.ticket == nil:
		k.end(p, back, now)
		return
	case p.phase == told:
		p.endedAt = now
	}
	k.park(p, settling)
	if !unsteady {
		k.timers.set(&p.timer, p.endedAt.Add(k.settleTime(p)))
	}
}

// settleTime is 0 at first, and then two hold-downs, four, and so on.
func (k *Desk) settleTime(p *problem) time.Duration {
	if p.repeats == 0 {
		return 0
	}
	return min(min(k.patience(), maxSettle)<<min(p.repeats, 12), maxSettle)
}

// patience is the hold-down as a measure for other waits, which must not be 0.
func (k *Desk) patience() time.Duration { return max(k.config.For, time.Second) }

// end takes a problem off its alert, and keeps of it only that it was told.
func (k *Desk) end(p *problem, how ending, now time.Time) {
	if p == nil || p.phase == over {
		return
	}
	if p.phase != settling {
		p.endedAt = now
	}
	if p.ticket != nil {
		p.repeats++
		k.release(p, how, now)
	}
	if p.class == refused {
		k.refusalEnded(p, now)
	}
	k.unfile(p)
	k.park(p, over)
	switch {
	case p.class == broker:
		delete(k.troubles, p.id)
		delete(k.problems, p.subject)
	case p.repeats == 0:
		delete(k.problems, p.subject)
	default:
		k.timers.set(&p.timer, now.Add(rememberFor*k.patience()))
	}
}

func (p *problem) ring(k *Desk, now time.Time) {
	switch p.phase {
	case over:
		delete(k.problems, p.subject)
	case settling:
		k.end(p, back, now)
	case waiting:
		k.due = append(k.due, p)
	default: // no other phase has a timer
	}
}
