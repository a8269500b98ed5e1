package triage

import (
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// Within stormWindow, an entry is told of so many devices of one kind, and so many sites,
// one by one. More are a storm, and are told in summaries.
const (
	stormWindow = 5 * time.Minute
	maxSingles  = 10
	maxSites    = 100

	// firstPause lies between the first two summaries. It doubles, up to stormWindow.
	firstPause = 5 * time.Second
)

type stormKey struct {
	kind  storage.AlertKind
	sites bool // incidents and gateways
}

type storm struct {
	recent      []time.Time // when the alerts within the window fired
	pause       time.Duration
	nextSummary time.Time
}

// fold returns the causes to fire now. In a storm, that is a summary or nothing, and the
// problems of the others wait for the next.
func (k *Desk) fold(causes []cause, now time.Time) (fire []cause) {
	var keys []stormKey
	alike := map[stormKey][]cause{}
	for _, c := range causes {
		key := stormKey{c.kind, c.form != single}
		if alike[key] == nil {
			keys = append(keys, key)
		}
		alike[key] = append(alike[key], c)
	}
	for _, key := range keys {
		if k.storms[key] == nil {
			k.storms[key] = new(storm)
		}
		s, passed := k.storms[key], alike[key]
		s.recent = slices.DeleteFunc(s.recent, func(at time.Time) bool { return now.Sub(at) >= stormWindow })
		if key.kind != storage.AlertBroker && len(s.recent)+len(passed) > key.limit() {
			passed = k.summarize(s, passed, now)
		}
		for range passed {
			s.recent = append(s.recent, now)
		}
		fire = append(fire, passed...)
	}
	return fire
}

// inStorm reports whether the next alert of a kind about a single device would be folded.
func (k *Desk) inStorm(kind storage.AlertKind, now time.Time) bool {
	s := k.storms[stormKey{kind: kind}]
	return s != nil && len(s.recent) >= maxSingles && now.Sub(s.recent[len(s.recent)-maxSingles]) < stormWindow
}

func (key stormKey) limit() int {
	if key.sites {
		return maxSites
	}
	return maxSingles
}

func (k *Desk) summarize(s *storm, causes []cause, now time.Time) []cause {
	all := cause{form: summary, kind: causes[0].kind}
	for _, c := range causes {
		all.problems = append(all.problems, c.problems...)
		if c.form != single {
			all.form, all.sites = incidents, append(all.sites, k.siteName(c))
		}
	}
	if now.Before(s.nextSummary) {
		for _, p := range all.problems {
			k.wait(p, s.nextSummary)
		}
		return nil
	}
	if now.Sub(s.nextSummary) >= stormWindow {
		s.pause = 0
	}
	s.pause = min(max(2*s.pause, firstPause), stormWindow)
	s.nextSummary = now.Add(s.pause)
	if len(causes) == 1 {
		return causes
	}
	return []cause{all}
}
