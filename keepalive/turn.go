package keepalive

import "time"

// turn deals with one batch of what is due. It reads the time instead of
// counting turns, so a late or lost turn only leaves more for the next.
func (w *Wheel[T]) turn() {
	now, stall := w.collect()
	if stall > 0 && w.opts.OnStall != nil {
		w.opts.OnStall(stall)
	}
	if w.opts.Recheck != nil {
		for _, s := range w.suspects {
			w.recheck(s)
		}
	}
	w.settle(now)
	if len(w.expired) > 0 && w.opts.OnExpire != nil {
		w.opts.OnExpire(w.expired)
	}

	clear(w.suspects)
	clear(w.expired)
	w.suspects, w.expired = w.suspects[:0], w.expired[:0]
}

// collect goes through a batch of the entries whose slots have come up. It
// refiles the living and leaves the others in w.suspects.
func (w *Wheel[T]) collect() (now instant, stall time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()

	now = w.clock.now()
	if now-w.wakeAt > stallAfter {
		stall = now - w.ranAt
		w.stalls++
		w.stallEnd = now
		// What was sent in a stall may need as long again to arrive, since
		// that is how far TCP has backed off.
		w.graceUntil = max(w.graceUntil, now+stall)
	}
	w.ranAt = now

	for range maxBatch {
		e := w.slots.pop(now)
		if e == nil {
			break
		}
		st := e.load()
		seen, dead := w.judge(e, st, now)
		if dead {
			w.suspects = append(w.suspects, suspect[T]{e, st, seen})
		}
	}
	return now, stall
}

// recheck takes the owner's word for a sign of life that was not a touch.
func (w *Wheel[T]) recheck(s suspect[T]) {
	measured := w.clock.now() - s.seen
	silence := w.opts.Recheck(s.entry.value, measured)
	if silence < measured {
		// A failed swap means a touch or a stop, and either says more.
		s.entry.swap(s.state, stamped(w.clock.now()-max(silence, 0)))
	}
}

// settle expires the suspects that are still dead, and sets the next turn.
func (w *Wheel[T]) settle(now instant) {
	w.mu.Lock()
	defer w.mu.Unlock()

	for _, s := range w.suspects {
		e := s.entry
		for st := e.load(); st&gone == 0 && e.timeout() != Never; st = e.load() {
			seen, dead := w.judge(e, st, now)
			if !dead {
				break
			}
			if e.swap(st, st|gone) {
				w.forget(e)
				w.expired = append(w.expired, Expiry[T]{e.value, e.timeout(), now - seen})
			}
		}
	}

	sleep := heartbeat
	if w.clock.renew() {
		sleep = renewEvery
	} else if w.entries == 0 && w.opts.OnStall == nil {
		sleep = dormancy
	}
	// Counting from the start of the turn, a stall within it shows next time.
	w.plan(now, now+sleep)
}

// judge reports whether e, in state st, has run out of time by now, and when it
// was last seen. If it has time left, judge files it for then.
func (w *Wheel[T]) judge(e *Entry[T], st state, now instant) (seen instant, dead bool) {
	seen = w.clock.resolve(st.stamp())
	deadline := seen + e.timeout()
	if grace := min(w.graceUntil, w.stallEnd+e.timeout()); deadline <= now && now < grace {
		if e.stall != w.stalls && st.graces() < maxGraces {
			e.stall = w.stalls
			e.swap(st, st+oneGrace) // if a touch wins, it starts the count afresh
		}
		if e.stall == w.stalls {
			deadline = grace
		}
	}
	if deadline <= now {
		return seen, true
	}
	w.slots.file(e, deadline)
	return seen, false
}
