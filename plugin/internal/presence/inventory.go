package presence

import (
	"maps"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/plugin/inventory"
	"github.com/keepwatch/keepwatch/storage"
)

// The inventory is part of the rules. A listed device that is not known is added as
// never seen. Such a device, and every name, follows from the inventory alone, so each
// broker works them out for itself, and none of it goes to the audit's queue.
//
// An inventory can be large, so the mutex is held for one device at a time.

// ApplyInventory brings the names, and the devices that were never seen, up to date
// with the rules. Those that it adds have been expected since a time.
func (t *Table) ApplyInventory(since time.Time) {
	t.each(t.applyListing)
	t.eachUnknown(func(id string) { t.line.Events.Notify(t.changed(t.expect(id, since))) })
}

// MakeRoom grows the table to hold n devices, in one step. It is for the start, when
// nothing waits for the mutex.
func (t *Table) MakeRoom(n int) {
	t.line.Lock()
	defer t.line.Unlock()
	if n > len(t.devices) {
		devices := make(map[string]*device, n)
		maps.Copy(devices, t.devices)
		t.devices, t.statuses = devices, slices.Grow(t.statuses, n-len(t.statuses))
	}
}

// ExpectListed adds the listed devices that are not known. It is for the start, so
// callbacks are not told.
func (t *Table) ExpectListed(since time.Time) {
	t.eachUnknown(func(id string) { t.expect(id, since) })
}

// eachUnknown calls f, with the mutex held, for each listed id that is not in the table.
func (t *Table) eachUnknown(f func(id string)) {
	t.line.Lock()
	listed := t.config.Rules.Inventory()
	t.line.Unlock()
	timeline.InSteps(t.line, listed.All(), func(entry inventory.Device) {
		if t.devices[entry.ClientID] == nil {
			f(entry.ClientID)
		}
	})
}

func (t *Table) applyListing(d *device) {
	st := *t.status(d)
	entry, listed := t.config.Rules.Inventory().Lookup(st.ID)
	c := st.Condition()
	if c.State == storage.NeverSeen {
		if !listed {
			t.line.Events.Notify(t.remove(d))
			return
		}
		c = t.neverSeen(st.ID)
	}
	if entry.Name != st.Name || c != st.Condition() {
		st.condition = conditions.Make(c)
		t.restate(d, &st)
	}
}

// ExpectSince takes in when the audit first listed a device that was never seen. Like
// any device that an earlier run knew, one that this adds is no news to callbacks.
func (t *Table) ExpectSince(id string, since time.Time) {
	t.line.Lock()
	defer t.line.Unlock()
	d := t.devices[id]
	switch {
	case d == nil && t.config.Rules.Inventory().Has(id):
		t.expect(id, since)
	case d != nil && t.condition(d).State == storage.NeverSeen && t.status(d).Since != since.UnixMilli():
		st := *t.status(d)
		st.Since = since.UnixMilli()
		t.restate(d, &st)
	}
}

// expect adds a device that was never seen.
func (t *Table) expect(id string, since time.Time) *device {
	st := NewStatus(id, t.neverSeen(id))
	st.Seq, st.Since = t.nextSeq(), since.UnixMilli()
	d := t.add(st)
	t.announce(st)
	return d
}

func (t *Table) neverSeen(id string) Condition {
	return Condition{State: storage.NeverSeen, Group: t.config.Rules.Lookup(rules.Client{ID: id}).Group}
}

// restate gives d a status that the audit does not need to hear of.
func (t *Table) restate(d *device, st *Status) {
	st.Seq = t.nextSeq()
	t.replace(d, st)
	t.line.Events.Notify(t.changed(d))
}
