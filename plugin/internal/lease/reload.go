package lease

import (
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/storage"
)

// This file brings open sessions up to date with new rules and terms, in such a way
// that none is dropped for a silence that it was allowed.

// SetRules applies new rules to the open sessions and to those that follow.
func (t *Table) SetRules(book *rules.Book) {
	t.rules.Store(book)
	t.each(func(l *Lease) {
		before := l.policy.Value()
		changed := l.applyRules()
		l.admit()
		after := l.policy.Value()
		if changed || after.WakeLimit != before.WakeLimit || after.Publishes.IsEmpty() != before.Publishes.IsEmpty() {
			l.CheckpointLocked()
		}
		l.attach()
	})
}

// SetTerms applies new terms to the sessions that follow, and to the open ones whose
// timeouts they do not shorten. Calls must not overlap.
func (t *Table) SetTerms(terms Terms) {
	if old := t.terms.Swap(&terms); old.sameLimits(&terms) {
		return
	}
	var open []*Lease
	t.each(func(l *Lease) { open = append(open, l) })
	for _, l := range open {
		l.loosen(&terms)
	}
}

func (t *Terms) sameLimits(other *Terms) bool {
	return t.Multiplier == other.Multiplier && t.MinKeepalive == other.MinKeepalive && t.MaxKeepalive == other.MaxKeepalive &&
		t.StrictMaxKeepalive == other.StrictMaxKeepalive && t.ObserveOnly == other.ObserveOnly
}

// loosen takes the mutex itself, but not while it asks the embedder.
func (l *Lease) loosen(terms *Terms) {
	t := l.table
	t.line.Lock()
	keepalive, asked, current := l.keepalive, time.Duration(l.asked)*time.Second, l.terms == terms
	t.line.Unlock()
	if current {
		return
	}
	_, timeout := terms.offer(asked, l.client.Protocol, 0)
	timeout = t.askEmbedder(terms, l.client, keepalive, timeout)

	t.line.Lock()
	defer t.line.Unlock()
	capped := l.policy.Value().Cap(timeout)
	enforced, _ := terms.split(capped, l.keepalive)
	if l.step != begun || l.pinned || shorter(enforced, l.timeout) {
		return
	}
	before := l.timeout
	l.terms, l.uncapped = terms, timeout
	l.setTimeout(capped)
	l.startTrial()
	if l.timeout != before {
		l.CheckpointLocked()
	}
}

// applyRules brings an open session up to date with the rules, and reports whether
// that has set its timeout anew.
func (l *Lease) applyRules() bool {
	before := l.policy.Value().MaxSilence
	l.lookUpPolicy()
	policy := l.policy.Value()
	if policy.MaxSilence == before {
		return false
	}
	timeout := policy.Cap(l.uncapped)
	if shorter(timeout, l.timeout) {
		if l.client.Protocol == storage.MQTT5 {
			return false // until it has been told, when it next connects
		}
		l.entry.Touch() // its silence so far was allowed
	}
	l.setTimeout(timeout)
	return true
}
