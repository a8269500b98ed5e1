package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/plugin/internal/presence"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/storage"
)

// While the audit has more than forgetBacklog records to write, forgetting pauses, so
// that it crowds no other record out of the queue.
const (
	forgetBacklog = 10_000
	forgetPause   = 10 * time.Millisecond
)

// A Selection picks the devices that meet all that it has. It needs at least one of
// Pattern, Group and OlderThan. A Pattern alone that is exactly a device's id picks
// only that device.
type Selection struct {
	Pattern   string        // for their ids, as in a [Rule]
	Group     string        // that they are in
	OlderThan time.Duration // for how long they have not been heard

	DryRun bool // only say what would happen
}

// Validate reports what is wrong with the selection, if anything.
func (s Selection) Validate() error {
	switch {
	case s.OlderThan < 0:
		return errors.New("the age of the devices to forget is negative")
	case s.Pattern == "" && s.Group == "" && s.OlderThan == 0:
		return errors.New(`say which devices to forget, by a pattern, a group or an age; the pattern "*" matches all`)
	}
	return rules.CheckPattern("pattern", s.Pattern)
}

// String describes the selection for the audit.
func (s Selection) String() string {
	var parts []string
	if s.Pattern != "" {
		parts = append(parts, fmt.Sprintf("matching %q", s.Pattern))
	}
	if s.Group != "" {
		parts = append(parts, fmt.Sprintf("in group %q", s.Group))
	}
	if s.OlderThan != 0 {
		parts = append(parts, "not heard for "+wording.Duration(s.OlderThan))
	}
	return strings.Join(parts, ", ")
}

// A ForgetResult says what became of the devices in a [Selection].
type ForgetResult struct {
	Forgotten []string // their ids, and those of their children, in order
	Connected int      // were kept, since they are connected
	Listed    int      // were kept, since the inventory lists them
}

// Forget is [Hook.Forget].
func (o Operator) Forget(clientID string) error {
	if o.hook.devices == nil {
		return aboutClient(clientID, ErrUnknownDevice)
	}
	_, err := o.forget(clientID, "")
	return err
}

// forget takes a device out, and then its children, one at a time. It returns those that went.
func (o Operator) forget(id, detail string) (gone []string, err error) {
	devices := o.hook.devices
	if err := o.recordOnClient(storage.ActionForget, id, detail, devices.Forget(id)); err != nil {
		return nil, err
	}
	gone = append(gone, id)
	for _, child := range devices.ChildrenOf(id) {
		err := o.recordOnClient(storage.ActionForget, child, "with its gateway", devices.Forget(child))
		if err == nil { // or it is listed, or back
			gone = append(gone, child)
		}
	}
	return gone, nil
}

// ForgetAll is [Hook.Forget] for a selection of devices. It takes one at a time, so it
// delays no timeout. If ctx ends first, the result says how far it got.
func (h *Hook) ForgetAll(ctx context.Context, s Selection) (ForgetResult, error) {
	return h.As(program).ForgetAll(ctx, s)
}

// ForgetAll is [Hook.ForgetAll]. The audit gets one action for each device.
func (o Operator) ForgetAll(ctx context.Context, s Selection) (result ForgetResult, err error) {
	h, detail := o.hook, "one of those "+s.String()
	if err := s.Validate(); err != nil || h.devices == nil {
		return result, err
	}
	picks := s.picker(time.Now())
	if s.Group == "" && s.OlderThan == 0 && h.statusOf(s.Pattern) != nil {
		picks = func(st *presence.Status) bool { return st.ID == s.Pattern }
	}
	defer func() { // a child may have been picked for itself too
		slices.Sort(result.Forgotten)
		result.Forgotten = slices.Compact(result.Forgotten)
	}()
	for _, id := range h.idsOf(picks) {
		if err := h.awaitAudit(ctx); err != nil {
			return result, err
		}
		st := h.statusOf(id)
		switch {
		case st == nil || !picks(st): // it has changed meanwhile
		case st.Condition().State.Connected():
			result.Connected++
		case h.Inventory().Has(id):
			result.Listed++
		case s.DryRun:
			result.Forgotten = append(result.Forgotten, id)
			result.Forgotten = append(result.Forgotten, slices.DeleteFunc(h.devices.ChildrenOf(id), h.Inventory().Has)...)
		default:
			gone, err := o.forget(id, detail)
			result.Forgotten = append(result.Forgotten, gone...)
			if errors.Is(err, ErrConnected) { // it has just come back
				result.Connected++
			}
		}
	}
	return result, nil
}

// picker returns the test for a device. One that is connected is being heard, so it has no age.
func (s Selection) picker(now time.Time) func(*presence.Status) bool {
	matches, heardBy := rules.Matcher(s.Pattern), now.Add(-s.OlderThan).UnixMilli()
	return func(st *presence.Status) bool {
		c := st.Condition()
		return (s.Pattern == "" || matches(st.ID)) && (s.Group == "" || s.Group == c.Group) &&
			(s.OlderThan == 0 || !c.State.Connected() && st.LastSeen <= heardBy)
	}
}

// idsOf returns the ids of some devices, in order.
func (h *Hook) idsOf(picks func(*presence.Status) bool) (ids []string) {
	h.line.Lock()
	all := h.devices.SnapshotLocked()
	h.line.Unlock()
	for _, st := range all {
		if picks(st) {
			ids = append(ids, st.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

func (h *Hook) statusOf(id string) *presence.Status {
	h.line.Lock()
	defer h.line.Unlock()
	return h.devices.StatusLocked(id)
}

// awaitAudit returns once the audit has room, or with the reason not to go on.
func (h *Hook) awaitAudit(ctx context.Context) error {
	for ctx.Err() == nil && !h.stopping.Load() && h.Health().Queued > forgetBacklog {
		select {
		case <-ctx.Done():
		case <-time.After(forgetPause):
		}
	}
	if h.stopping.Load() {
		return errors.New("the broker is stopping")
	}
	return ctx.Err()
}
