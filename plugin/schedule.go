package plugin

import (
	"time"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/keepalive"
	"github.com/keepwatch/keepwatch/storage"
)

// This file finds the silences that keepalive cannot see: a device that pings
// but sends no data, and one that does not wake. All of it needs hook.mu, except
// where it says otherwise.

// watches is the state of a device that is on a schedule, or has a rival.
type watches struct {
	lastData time.Time     // its last data, or else its first connection
	dry      time.Duration // connected time since then, in earlier sessions
	stale    bool

	asleep  time.Time
	excused time.Duration // see storage.Device
	wake    alarm

	takeovers  tally
	oustedAddr string // of the last connection that was taken over while lively
	contested  bool   // that has just happened, and its successor is about to begin
}

func (d *device) watch() *watches {
	if d.watches == nil {
		d.watches = new(watches)
	}
	return d.watches
}

func (d *device) stopAlarms() {
	d.drops.calm.stop()
	if w := d.watches; w != nil {
		w.wake.stop()
		w.takeovers.calm.stop()
	}
}

// An alarm calls a function, with hook.mu held, at a time on the wheel.
type alarm struct{ entry *keepalive.Entry[watched] }

func (a *alarm) set(h *Hook, after time.Duration, ring func()) {
	a.stop()
	var entry *keepalive.Entry[watched]
	entry = h.wheel.Watch(bell(func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if a.entry == entry { // not stopped while this waited for the mutex
			a.entry = nil
			ring()
		}
	}), max(after, time.Millisecond))
	a.entry = entry
}

func (a *alarm) stop() {
	if a.entry != nil {
		a.entry.Stop()
		a.entry = nil
	}
}

type bell func()

func (bell) recheck(silence time.Duration) time.Duration { return silence }
func (b bell) expire(time.Duration)                      { b() }

// A dataWatch waits for one session's data. The clock runs only while the device
// is connected, and a new session takes it up where the last one left it.
type dataWatch struct {
	alarm
	entry   *keepalive.Entry[watched] // the alarm's, for the reader to touch
	filter  string
	stopped bool
	fresh   bool // it has the whole limit, so a touch is all that data needs
}

// startDataWatch reports whether the device is stale already.
func (p *presence) startDataWatch(s *session) (stale bool) {
	rule := s.treatment.Value().data
	if rule.limit == 0 {
		s.data.Store(nil)
		if w := s.device.watches; w != nil {
			w.lastData, w.dry, w.stale = time.Time{}, 0, false
		}
		return false
	}
	w := s.device.watch()
	if w.lastData.IsZero() {
		w.lastData = time.Now()
	}
	w.stale = w.stale && w.dry >= rule.limit // unless the rule has been eased

	watch := &dataWatch{filter: rule.filter, fresh: w.dry == 0}
	switch {
	case !w.stale:
		watch.set(p.hook, rule.limit-w.dry, func() { p.dataStopped(s) })
	case p.drops(rule):
		watch.set(p.hook, rule.limit, func() { p.dataStopped(s) }) // its chance to recover
	default:
		watch.set(p.hook, maxInterval, func() {}) // only to keep the clock running
	}
	watch.entry = watch.alarm.entry
	s.data.Store(watch)
	return w.stale
}

func (p *presence) drops(rule dataRule) bool { return rule.disconnect && !p.hook.opts.ObserveOnly }

// stopDataWatch adds the session's time without data to the device's.
func (p *presence) stopDataWatch(s *session) {
	watch := s.data.Load() // left in place, to send a concurrent publish the slow way
	if watch == nil || watch.stopped {
		return
	}
	watch.stopped = true
	watch.stop()
	w, since := s.device.watch(), watch.entry.LastSeen()
	if w.dry += time.Since(since); watch.fresh {
		w.lastData = since
	}
}

func (p *presence) dataStopped(s *session) {
	p.stopDataWatch(s)
	w, rule, cal := s.device.watch(), s.treatment.Value().data, &p.hook.calendar
	w.stale, w.dry = true, max(w.dry, rule.limit)

	now := cal.now()
	timeout := s.timeout(cal.date(w.lastData), cal.date(now), rule.limit, p.drops(rule))
	timeout.Kind, timeout.LastPacket, timeout.Silence = storage.KindData, "PUBLISH", w.dry
	if timeout.Enforced {
		s.cause = &timeout
		s.endLocked(storage.EndTimeout, s.goodbyeFor(storage.EndKicked)) // 0x8D would blame its keepalive
		s.interruptLocked()
		return
	}
	p.hook.emit(timeout)
	s.checkpoint(s.describe()) // so that the audit shows it was still heard from
	p.attach(s)
}

// published notes a message that the broker has accepted. It runs on the reader,
// and takes hook.mu only if the device was behind.
func (s *session) published(name string) {
	watch := s.data.Load()
	if watch == nil || watch.filter != "" && !topic.Match(watch.filter, name) || watch.fresh && watch.entry.Touch() {
		return
	}
	h := s.hook
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.open() && s.device != nil {
		h.presence.stopDataWatch(s)
		w := s.device.watch()
		w.lastData, w.dry, w.stale = time.Now(), 0, false
		h.presence.attach(s)
	}
}

// askAgain is how often a verdict that waits for the other brokers' news is retried.
const askAgain = 250 * time.Millisecond

// awaitWake sets the deadline of a device that sleeps.
func (p *presence) awaitWake(d *device, t treatment) {
	w := d.watch()
	var ring func()
	ring = func() {
		if audit := p.hook.audit; audit != nil && !audit.InStep() { // it may have woken at another broker
			w.wake.set(p.hook, askAgain, ring)
			return
		}
		st, cal := p.status(d), &p.hook.calendar
		now := cal.now()
		p.hook.emit(TimedOut{storage.Timeout{
			Node: p.hook.node, SessionID: d.sessionID, ClientID: st.id, RemoteAddr: d.addr, Kind: storage.KindWake,
			Limit: t.wakeLimit + w.excused, Silence: now.Sub(w.asleep),
			LastPacket: "DISCONNECT", LastSeenAt: cal.date(w.asleep), TimedOutAt: cal.date(now),
		}})
		c := st.Value()
		c.state, c.reason = storage.Overdue, storage.EndTimeout
		p.change(d, c, time.Time{})
	}
	w.wake.set(p.hook, time.Until(w.asleep.Add(t.wakeLimit+w.excused)), ring)
}

func (d *device) stopSleep() {
	if w := d.watches; w != nil {
		w.wake.stop()
		w.excused = 0
	}
}

// resumeSleep takes up the schedule of a device that fell asleep under another run.
// If no broker ran for a part of its sleep, its deadline is put off by that. If it
// may have woken to find none, it is given a whole period from now.
func (p *presence) resumeSleep(d *device, known storage.Device) {
	h, w := p.hook, d.watch()
	now := time.Now()
	slept := max(h.calendar.date(now).Sub(known.Since), 0)
	w.asleep, w.excused = now.Add(-slept), known.Excused

	handover := h.audit.Handover()
	downtime := min(handover.Down.Until.Sub(handover.Down.Since), slept)
	// The first broker back has settled the earlier runs within a minute. Later, the
	// device may come from one that has excused it already.
	firstBack := handover.First && now.Sub(h.started) < time.Minute
	if known.Since.After(handover.Down.Until) || !firstBack && known.Excused >= downtime {
		return
	}
	w.excused += downtime
	if every := h.rules.Load().treat(known.ClientID, known.Username).wakeEvery; slept-known.Excused >= every {
		w.excused = slept
	}
	p.save(d)
}
