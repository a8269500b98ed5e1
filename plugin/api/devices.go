package api

import (
	"context"
	"encoding/json"
	"time"

	"github.com/keepwatch/keepwatch/internal/calendar"
	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/when"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// freshen asks the hook when a connected device was last heard, since the audit
// learns that late. The hook knows only of this broker's devices.
func (h *Handler) freshen(d *storage.Device) (open storage.Session, ok bool) {
	if d.Gateway != "" { // a child has no connection to ask about
		if now, err := h.hook.Device(d.ClientID); err == nil && now.SessionID == d.SessionID && now.LastSeenAt.After(d.LastSeenAt) {
			d.LastSeenAt = now.LastSeenAt
		}
		return storage.Session{}, false
	}
	s, err := h.hook.Session(d.ClientID)
	if err != nil || s.ID != d.SessionID {
		return storage.Session{}, false
	}
	d.LastSeenAt = s.LastSeenAt
	return s, true
}

func (h *Handler) devices(p *params) answer {
	q := storage.DeviceQuery{
		Search: p.text("search"), State: choice(p, "state", storage.States()), Group: p.text("group"), Gateway: p.text("gateway"),
		ProblemsOnly: p.flag("problems"), UnlistedOnly: p.flag("unlisted"), Ungrouped: p.flag("ungrouped"),
		Cursor: p.text("cursor"), Limit: p.limit(),
	}
	return func(ctx context.Context) (any, error) { return h.devicePage(ctx, q) }
}

func (h *Handler) devicePage(ctx context.Context, q storage.DeviceQuery) (page, error) {
	found, err := h.store.Devices(ctx, q)
	if err != nil {
		return page{}, err
	}
	for i := range found.Devices {
		h.freshen(&found.Devices[i])
	}
	p := slice(found.Devices, columns.Devices, paging{limit: q.Limit})
	if len(p.Items) < len(found.Devices) { // too large, and only storage can make the cursor of a shorter one
		q.Limit = len(p.Items)
		return h.devicePage(ctx, q)
	}
	if found.Next != "" {
		p.Next = &found.Next
	}
	return p, nil
}

func (h *Handler) device(p *params) answer {
	clientID := p.required("client_id")
	return h.byName(&clientID, func(ctx context.Context) (any, error) {
		d, err := h.store.Device(ctx, clientID)
		h.freshen(&d)
		return object(columns.Devices, d), err
	})
}

// byName lets *clientID be a name, which it replaces by the id before next runs.
func (h *Handler) byName(clientID *string, next answer) answer {
	return func(ctx context.Context) (_ any, err error) {
		*clientID, err = h.store.Resolve(ctx, *clientID)
		if err != nil {
			return nil, err
		}
		return next(ctx)
	}
}

func (h *Handler) groups(*params) answer {
	return func(ctx context.Context) (any, error) {
		groups, err := h.store.Groups(ctx)
		items := make([]json.RawMessage, len(groups))
		for i, g := range groups {
			items[i] = object(columns.Groups, g)
		}
		return whole[json.RawMessage]{items}, err
	}
}

// zone reads a time zone, by its name or as a fixed offset. The default is UTC.
func (p *params) zone() *time.Location {
	zone, east := parsed(p, "tz", time.UTC, calendar.Zone), int(p.number("utc_offset", 0, -12*60, 14*60))*60
	if east == 0 {
		return zone
	}
	if p.values.Get("tz") != "" {
		p.fail("give tz or utc_offset, not both")
	}
	return time.FixedZone(p.now.In(time.FixedZone("", east)).Format("UTC-07:00"), east)
}

func (h *Handler) why(p *params) answer {
	clientID, zone := p.required("client_id"), p.zone()
	at := parsed(p, "at", nil, func(s string) (*time.Time, error) {
		t, err := when.Instant(s, p.now)
		return &t, err
	})
	return func(ctx context.Context) (any, error) {
		if at != nil {
			w, err := analysis.Of(h.store).WhyAt(ctx, clientID, *at)
			if err != nil {
				return nil, err
			}
			return columns.WhyOf(w, zone), nil
		}
		w, err := analysis.Of(h.store).Why(ctx, clientID)
		if err != nil {
			return nil, err
		}
		s, here := h.freshen(&w.Device)
		w.Lagging = !here
		if here && len(w.Sessions) > 0 && w.Sessions[0].ID == s.ID {
			s.Name = w.Device.Name
			w.Sessions[0] = s
		}
		return columns.WhyOf(w, zone), nil
	}
}
