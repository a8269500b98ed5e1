package alert

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/plugin/alert/internal/triage"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/storage"
)

// A desk decides for one entry.
type desk struct {
	*triage.Desk
	entry   Entry
	opened  time.Time
	crashes map[string]bool // the keys of those that it has been handed as over
}

func (t *term) newDesk(e Entry) *desk {
	config := triage.Config{
		Name: e.Name, Kinds: e.kinds(), For: cmp.Or(e.For, DefaultFor),
		Selects: t.selector(e),
		Muted:   func(d storage.Device) bool { return t.hook.Muted(d.ClientID, d.Group) },
		NameOf: func(clientID string) string {
			listed, _ := t.hook.Inventory().Lookup(clientID)
			return listed.Name
		},
		Sessions: t.hook.Sessions, Session: t.hook.Session,
		Down: t.downtime(), Style: &t.style, Sink: sink{t.Alerter},
	}
	return &desk{Desk: triage.New(config), entry: e, opened: t.now(), crashes: map[string]bool{}}
}

// downtime returns the latest stretch in which no broker ran. If this one has ended it, it
// lasted until the alerter started, since no device could connect much sooner.
func (a *Alerter) downtime() storage.Window {
	if a.run == nil {
		return storage.Window{}
	}
	handover := a.run.Handover()
	if handover.First && !handover.Down.Until.IsZero() {
		handover.Down.Until = a.started
	}
	return handover.Down
}

func (a *Alerter) selector(e Entry) func(storage.Device) bool {
	matchesID := rules.Matcher(cmp.Or(e.ClientID, "*"))
	var groups []func(string) bool
	for _, pattern := range e.Groups {
		groups = append(groups, rules.Matcher(pattern))
	}
	labels := map[string]func(string) bool{}
	for name, pattern := range e.Labels {
		labels[name] = rules.Matcher(pattern)
	}
	return func(d storage.Device) bool {
		inGroup := func(matches func(string) bool) bool { return d.Group != "" && matches(d.Group) }
		if !matchesID(d.ClientID) || len(groups) > 0 && !slices.ContainsFunc(groups, inGroup) {
			return false
		}
		for name, matches := range labels {
			listed, _ := a.hook.Inventory().Lookup(d.ClientID)
			if value := listed.Labels.Get(name); value == "" || !matches(value) {
				return false
			}
		}
		return true
	}
}

func (e Entry) kinds() []Kind {
	if len(e.Kinds) > 0 {
		return slices.Clone(e.Kinds)
	}
	selectsSome := len(e.Groups) > 0 || e.ClientID != "" || len(e.Labels) > 0
	return slices.DeleteFunc(DefaultKinds(), func(k Kind) bool { return selectsSome && k == storage.AlertBroker })
}

// decidesAs reports whether two entries differ in nothing but their receivers.
func (e Entry) decidesAs(other Entry) bool {
	return e.For == other.For && e.ClientID == other.ClientID && slices.Equal(e.Kinds, other.Kinds) &&
		slices.Equal(e.Groups, other.Groups) && maps.Equal(e.Labels, other.Labels)
}

func (o Options) hasEntry(name string) bool {
	return slices.ContainsFunc(o.Entries, func(e Entry) bool { return e.Name == name })
}

func (o Options) style() triage.Style {
	return triage.Style{Location: cmp.Or(o.Location, time.Local), Dashboard: o.DashboardURL}
}
