package triage

import (
	"slices"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// A Trouble is a problem of a broker.
type Trouble struct {
	Key      string // tells it from all others, also across runs
	Text     string // a sentence on what is wrong, without the time or the full stop
	Detail   string // further sentences, if any
	Label    string // what to call it once it is over, as in "the crash of broker a"
	Incident string // its id, if it has one

	Since time.Time
	Until time.Time // zero unless it is over already, in which case it is resolved at once
	// Sudden is set if it is told without a hold-down. A crash is, however soon it is over.
	Sudden bool
}

// TroubleKey returns the key of the trouble that an alert is about, or "".
func TroubleKey(a storage.Alert) string { return memoOf(a).Trouble }

// Troubles takes in all the troubles whose keys have a prefix. Any others with it are over.
func (k *Desk) Troubles(prefix string, all []Trouble, now time.Time) {
	for _, p := range k.troubles {
		listed := slices.ContainsFunc(all, func(t Trouble) bool { return t.Key == p.id })
		if !listed && strings.HasPrefix(p.id, prefix) && p.trouble.Until.IsZero() {
			k.end(p, back, now)
		}
	}
	for _, t := range all {
		k.Trouble(t, now)
	}
}

// Trouble takes in one trouble. One that is over must be handed in only once.
func (k *Desk) Trouble(t Trouble, now time.Time) {
	s := subject{broker, t.Key}
	brief := !t.Sudden && !t.Until.IsZero() && t.Until.Sub(t.Since) < k.config.For
	if !k.takes(storage.AlertBroker) || brief {
		k.end(k.problems[s], back, now)
		return
	}
	p := k.problem(s)
	p.trouble = &t
	switch {
	case p.ticket != nil && !t.Until.IsZero():
		k.endTrouble(p, now)
	case p.wrong():
	case t.Sudden || !t.Until.IsZero():
		p.since, p.dueAt = t.Since, now
		k.wait(p, now)
	default:
		k.begin(p, t.Since, now)
	}
}

// endTrouble ends a problem as of the time that its trouble gives.
func (k *Desk) endTrouble(p *problem, now time.Time) {
	p.phase, p.endedAt = settling, p.trouble.Until
	k.end(p, back, now)
}
