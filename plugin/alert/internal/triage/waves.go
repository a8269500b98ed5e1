package triage

import (
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/internal/outage"
	"github.com/keepwatch/keepwatch/storage"
)

// When a site goes dark, its devices time out in the order of their keepalives. The first
// can reach the end of its hold-down before there are enough for an incident. If nobody at
// its place has been heard since it timed out, it waits for those that are next.

const (
	// A wave is waited for if it comes within one more hold-down, or within minWaveWait.
	minWaveWait = 20 * time.Second
	// waveCheck, plus Gather, is how often the devices of a wave are looked at. Their
	// packets give no signal to wait on.
	waveCheck = 100 * time.Millisecond
)

// A wave is the devices whose timeouts would make an incident of an absence.
type wave struct {
	clientIDs []string
	until     time.Time // by when the desk has heard of their timeouts
}

// awaitsWave reports whether a problem that is due had better not be told by itself yet.
func (k *Desk) awaitsWave(p *problem, now time.Time) bool {
	if p.wave == nil {
		p.wave = k.nextWave(p, now)
	}
	if p.wave == nil || !now.Before(p.wave.until) {
		return false
	}
	return !slices.ContainsFunc(p.wave.clientIDs, func(id string) bool {
		s, err := k.config.Session(id)
		return err == nil && s.LastSeenAt.After(p.since)
	})
}

// nextWave returns nil if there is no sign of one.
func (k *Desk) nextWave(p *problem, now time.Time) *wave {
	x, silent := k.silenceOf(p)
	// Reading every session is too dear for a storm, which ends in a summary anyway.
	if !silent || x.Closed || x.Place.Sleepers || p.device.Gateway != "" || k.inStorm(p.kind(), now) {
		return nil
	}
	var next []storage.Session
	latest := p.dueAt.Add(max(k.config.For, minWaveWait))
	for _, s := range k.sessionsAt(x.Place) {
		if s.LastSeenAt.After(p.since) {
			return nil
		}
		selected := k.config.Selects(storage.Device{ClientID: s.ClientID, Group: s.Group})
		if selected && s.Timeout != 0 && s.Sleep == 0 && s.ExpiresAt().Before(latest) {
			next = append(next, s)
		}
	}
	needed := outage.MinDevices - k.silentWith(p, x)
	if needed <= 0 || len(next) < needed {
		return nil
	}
	slices.SortFunc(next, func(a, b storage.Session) int { return a.ExpiresAt().Compare(b.ExpiresAt()) })
	w := &wave{until: next[needed-1].ExpiresAt().Add(time.Second)}
	for _, s := range next[:needed] {
		w.clientIDs = append(w.clientIDs, s.ClientID)
	}
	return w
}

// silentWith counts the silences at p's place that overlap x, which is its own.
func (k *Desk) silentWith(p *problem, x outage.Silence) (n int) {
	for other := range k.absentAt[p.place] {
		y, silent := k.silenceOf(other)
		if silent && x.Overlaps(y) {
			n++
		}
	}
	return n
}

// sessionsAt returns those of the devices at a place. It reads them once in a Tick.
func (k *Desk) sessionsAt(at outage.Place) []storage.Session {
	if k.sessions == nil {
		k.sessions = map[outage.Place][]storage.Session{}
		wanted := map[outage.Place]bool{}
		for p := range k.absentAt {
			wanted[p.Place] = true
		}
		for _, s := range k.config.Sessions() {
			if here := outage.PlaceOf(s.Group, s.RemoteAddr); wanted[here] && !s.NonDevice {
				k.sessions[here] = append(k.sessions[here], s)
			}
		}
	}
	return k.sessions[at]
}
