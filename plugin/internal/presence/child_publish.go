package presence

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/keepwatch/keepwatch/internal/cluster"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/storage"
)

// This file finds the child that a gateway's message is about, and admits new ones.

const (
	// MaxChildren is how many children one gateway can have, besides those in the inventory.
	MaxChildren = 10_000

	maxChildName = 256 // bytes
)

// A skipCause says why a name in a gateway's topics is no child. Each is one bit.
type skipCause uint8

const (
	skipIgnored skipCause = 1 << iota
	skipBadName
	skipTooMany
	skipTaken
)

var skipWarnings = map[skipCause]string{
	skipBadName: "a gateway's child is not watched: its name is empty, too long or has a control character",
	skipTooMany: "a gateway's child is not watched: the limit on children or devices is reached; forget those that are gone",
	skipTaken:   "a gateway's child is not watched: another device has its id; rename one, or forget the other",
}

// Relayed notes a message of a session that may be about a child. It takes the timeline's
// mutex only if the child is new, or was not known to be alive.
func (t *Table) Relayed(s *Session, topic string) {
	g := s.gateway.Load()
	if g == nil {
		return
	}
	name, filter, c, skip := g.find(topic)
	if filter == "" || c != nil && c.touch() {
		return
	}
	if skip == 0 {
		t.line.Lock()
		if g.session == s {
			skip = t.relayed(g, name, filter)
		}
		t.line.Unlock()
	}
	if skip != 0 && skip != skipIgnored {
		t.unwatched.Add(1)
		g.warn(skip, name)
	}
}

// UnwatchedMessages returns how many messages were about a child that could not be admitted.
func (t *Table) UnwatchedMessages() int64 { return t.unwatched.Load() }

// find returns the name in a topic, the filter that gave it or else "", and what is known of it.
func (g *gateway) find(topic string) (name, filter string, c *child, skip skipCause) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, filter := range g.filters {
		name, ok := rules.ChildName(filter, topic)
		if !ok {
			continue
		}
		key := keyOf(name)
		c = g.children[key]
		if c == nil && !g.isValid(name) {
			return name, filter, nil, skipBadName
		}
		return name, filter, c, g.skipped[key]
	}
	return "", "", nil, 0
}

func (g *gateway) isValid(name string) bool {
	return name != "" && len(name) <= maxChildName && len(g.id)+len(name) < cluster.MaxText &&
		utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

func (t *Table) relayed(g *gateway, name, filter string) skipCause {
	c := g.children[keyOf(name)]
	if c == nil {
		id := g.id + "/" + name
		skip := t.refuseChild(g, id, filter)
		if skip != 0 {
			g.skip(name, skip)
			return skip
		}
		d := t.devices[id]
		if d == nil {
			d = t.add(blankStatus(id))
		}
		c = t.adoptChild(g, d, filter)
	}
	t.childHeard(c, filter)
	return 0
}

// refuseChild says why an id cannot become a child of g, or returns 0. A device that is
// known under it keeps it, or else the gateway could hide the death of that one.
func (t *Table) refuseChild(g *gateway, id, filter string) skipCause {
	d := t.devices[id]
	switch {
	case g.rulesAs(g.session.device).Child(id, filter).Ignore:
		return skipIgnored
	case d != nil && t.condition(d).State != storage.NeverSeen:
		return skipTaken
	case d == nil && (len(g.children) >= MaxChildren || t.config.MaxDevices > 0 && len(t.devices) >= t.config.MaxDevices):
		return skipTooMany
	}
	return 0
}

// skip remembers that a name is no child, so that its next message needs no more than find.
func (g *gateway) skip(name string, cause skipCause) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.skipped == nil || len(g.skipped) >= MaxChildren {
		g.skipped = map[nameKey]skipCause{}
	}
	g.skipped[keyOf(name)] = cause
}

// reconsider precedes the removal of a device, which makes room for a child and frees its id.
func (t *Table) reconsider(id string) {
	if len(t.devices) == t.config.MaxDevices {
		for _, g := range t.gateways {
			g.clearSkipped()
		}
	}
	for i := range id {
		if id[i] != '/' {
			continue
		}
		if g := t.gateways[id[:i]]; g != nil {
			g.clearSkipped()
		}
	}
}

func (g *gateway) clearSkipped() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.skipped = nil
}

// warn logs each cause once in a session. It runs without the timeline's mutex.
func (g *gateway) warn(cause skipCause, name string) {
	g.mu.Lock()
	first := g.warned&cause == 0
	g.warned |= cause
	g.mu.Unlock()
	if first {
		g.table.line.Log.Warn(skipWarnings[cause], "gateway", g.id, "child", name[:min(len(name), maxChildName)], "max_children", MaxChildren)
	}
}
