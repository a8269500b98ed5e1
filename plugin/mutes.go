package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// MutesChanged reports that a mute has begun or ended, on any broker that shares the
// store. [Hook.Muted] already gives the new answers.
type MutesChanged = event.MutesChanged

// ErrMutesNeedStore is returned by a hook without [Options.Store].
var ErrMutesNeedStore = errors.New("mutes are kept in the audit, and this broker has none")

// Muted reports whether a device in a group is muted now: itself, or by its gateway, its
// group or everything. Leave out the id to ask about a group, and both to ask about
// everything. It takes no lock and does no I/O.
func (h *Hook) Muted(clientID, group string) bool {
	if h.mutes == nil {
		return false
	}
	active := h.mutes.Active()
	return len(active.OfGroup(group)) > 0 || len(active.OfDevice(clientID)) > 0
}

// Mutes returns the mutes that are active or scheduled, oldest first. It does no I/O.
// [storage.Store.Mutes] also has those that have ended.
func (h *Hook) Mutes() []storage.Mute {
	if h.mutes == nil {
		return nil
	}
	return h.mutes.Open()
}

// Mute holds back the alerts about a device, a group or everything, and has uptime count
// that time apart. A device is given by its id or its name, and it or the group must be
// known. When Mute returns, the mute is in the audit.
func (h *Hook) Mute(ctx context.Context, q storage.MuteRequest) (storage.Mute, error) {
	return h.As(program).Mute(ctx, q)
}

// Unmute ends a target's own mutes, active or scheduled, and returns them. The time that
// has passed stays muted. If it has none, the error wraps [storage.ErrNotMuted].
func (h *Hook) Unmute(ctx context.Context, target storage.MuteTarget) ([]storage.Mute, error) {
	return h.As(program).Unmute(ctx, target)
}

// EndMute is [Hook.Unmute] for the one mute with an id.
func (h *Hook) EndMute(ctx context.Context, id int64) (storage.Mute, error) {
	return h.As(program).EndMute(ctx, id)
}

// Mute is [Hook.Mute].
func (o Operator) Mute(ctx context.Context, q storage.MuteRequest) (m storage.Mute, err error) {
	h := o.hook
	q.MuteTarget, err = h.resolveTarget(ctx, q.MuteTarget)
	if err != nil {
		return m, err
	}
	if err := h.checkKnown(ctx, q.MuteTarget); err != nil {
		return m, err
	}
	m, err = h.audit.Mute(ctx, q, h.isGateway(q.ClientID), o.actor.Name)
	h.mutes.Refresh(ctx)
	if err != nil {
		return m, err
	}
	detail := fmt.Sprintf("mute %d, %s to %s", m.ID, m.From.Format(time.RFC3339), m.Until.Format(time.RFC3339))
	if m.Reason != "" {
		detail += ": " + m.Reason
	}
	o.recordOnMute(storage.ActionMute, m, detail)
	return m, nil
}

// Unmute is [Hook.Unmute].
func (o Operator) Unmute(ctx context.Context, target storage.MuteTarget) ([]storage.Mute, error) {
	target, err := o.hook.resolveTarget(ctx, target)
	if err != nil {
		return nil, err
	}
	ended, err := o.unmute(ctx, func(m storage.Mute) bool { return m.MuteTarget == target })
	if errors.Is(err, storage.ErrNotMuted) {
		return nil, fmt.Errorf("%w: %s", err, o.hook.whyNotUnmuted(target))
	}
	return ended, err
}

// EndMute is [Hook.EndMute].
func (o Operator) EndMute(ctx context.Context, id int64) (storage.Mute, error) {
	if o.hook.mutes == nil {
		return storage.Mute{}, ErrMutesNeedStore
	}
	ended, err := o.unmute(ctx, func(m storage.Mute) bool { return m.ID == id })
	if errors.Is(err, storage.ErrNotMuted) {
		err = fmt.Errorf("%w: there is no active or scheduled mute %d", err, id)
	}
	if err != nil {
		return storage.Mute{}, err
	}
	return ended[0], nil
}

func (o Operator) unmute(ctx context.Context, match func(storage.Mute) bool) ([]storage.Mute, error) {
	ended, err := o.hook.audit.Unmute(ctx, match, o.actor.Name)
	o.hook.mutes.Refresh(ctx)
	for _, m := range ended {
		o.recordOnMute(storage.ActionUnmute, m, fmt.Sprint("mute ", m.ID))
	}
	return ended, err
}

func (o Operator) recordOnMute(kind storage.ActionKind, m storage.Mute, detail string) {
	switch {
	case m.All:
		o.Record(kind, storage.TargetAll, "", detail)
	case m.Group != "":
		o.Record(kind, storage.TargetGroup, m.Group, detail)
	default:
		o.Record(kind, storage.TargetClient, m.ClientID, detail)
	}
}

// resolveTarget checks a target, and replaces a device's name by its id.
func (h *Hook) resolveTarget(ctx context.Context, t storage.MuteTarget) (_ storage.MuteTarget, err error) {
	if h.mutes == nil {
		return t, ErrMutesNeedStore
	}
	err = t.Validate()
	if err == nil && !h.isDevice(t.ClientID) {
		t.ClientID, err = h.opts.Store.Resolve(ctx, t.ClientID)
	}
	return t, err
}

// checkKnown refuses a target that may be misspelt, whose mute would protect nothing.
// Presence is asked first, since the audit is a little behind it.
func (h *Hook) checkKnown(ctx context.Context, t storage.MuteTarget) error {
	switch {
	case t.All, h.isDevice(t.ClientID), t.Group != "" && h.GroupCounts()[t.Group] != nil:
		return nil
	case t.Group != "":
		return h.opts.Store.CheckGroup(ctx, t.Group)
	}
	_, err := analysis.Of(h.opts.Store).Why(ctx, t.ClientID)
	return err
}

// isGateway reports whether the rules give a device children.
func (h *Hook) isGateway(clientID string) bool {
	d, err := h.Device(clientID)
	if err != nil || d.Gateway != "" { // a child matches the rules of its gateway
		return false
	}
	return !h.roster.Book().Lookup(rules.Client{ID: clientID, Username: d.Username, RemoteAddr: d.RemoteAddr}).Children.IsEmpty()
}

// whyNotUnmuted explains that a target has no mute of its own.
func (h *Hook) whyNotUnmuted(t storage.MuteTarget) string {
	if t.All {
		return "no mute covers everything; name a device or a group"
	}
	if d, err := h.Device(t.ClientID); err == nil {
		t.Group = d.Group
	}
	covering := h.mutes.Active().Covering(t.ClientID, t.Group)
	if t.ClientID != "" {
		t.Group = ""
	}
	if len(covering) == 0 {
		return fmt.Sprintf("%v is not muted", t)
	}
	return fmt.Sprintf("%v has no mute of its own, but is covered by mute %d, of %v", t, covering[0].ID, covering[0].MuteTarget)
}
