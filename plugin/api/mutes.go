package api

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"time"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage"
)

// muteTarget is a [storage.MuteTarget] in a request.
type muteTarget struct {
	ClientID string `json:"client_id,omitempty"`
	Group    string `json:"group,omitempty"`
	All      bool   `json:"all,omitempty"`
}

type muteRequest struct {
	muteTarget
	From   time.Time `json:"from,omitzero"`
	Millis int64     `json:"for_ms,omitempty"`
	Until  time.Time `json:"until,omitzero"`
	Reason string    `json:"reason,omitempty"`
}

type unmuteRequest struct {
	muteTarget
	ID int64 `json:"id,omitempty"`
}

// muteAnswer reads [columns.Mutes].
type muteAnswer struct {
	ID        int64             `json:"id"`
	Scope     storage.MuteScope `json:"scope"`
	ClientID  string            `json:"client_id"`
	Children  bool              `json:"children"`
	Group     string            `json:"group_name"`
	From      time.Time         `json:"starts_at"`
	Until     time.Time         `json:"ends_at"`
	Reason    string            `json:"reason"`
	CreatedAt time.Time         `json:"created_at"`
	MutedBy   string            `json:"muted_by"`
	UnmutedBy string            `json:"unmuted_by"`
}

func (a muteAnswer) mute() storage.Mute {
	return storage.Mute{
		ID: a.ID, MuteTarget: storage.MuteTarget{ClientID: a.ClientID, Group: a.Group, All: a.Scope == storage.ScopeAll}, Children: a.Children,
		From: a.From, Until: a.Until, Reason: a.Reason, CreatedAt: a.CreatedAt, MutedBy: a.MutedBy, UnmutedBy: a.UnmutedBy,
	}
}

// Mute is plugin.Hook.Mute. The length is rounded up to a millisecond.
func (c Client) Mute(ctx context.Context, q storage.MuteRequest) (storage.Mute, error) {
	var answer muteAnswer
	err := c.post(ctx, "mute", muteRequest{muteTarget(q.MuteTarget), q.From, int64(millis(q.For)), q.Until, q.Reason}, &answer)
	return answer.mute(), err
}

// Unmute is plugin.Hook.Unmute.
func (c Client) Unmute(ctx context.Context, target storage.MuteTarget) ([]storage.Mute, error) {
	return c.unmute(ctx, unmuteRequest{muteTarget: muteTarget(target)})
}

// EndMute is plugin.Hook.EndMute.
func (c Client) EndMute(ctx context.Context, id int64) (m storage.Mute, err error) {
	ended, err := c.unmute(ctx, unmuteRequest{ID: id})
	if len(ended) > 0 {
		m = ended[0]
	}
	return m, err
}

func (c Client) unmute(ctx context.Context, body unmuteRequest) (ended []storage.Mute, err error) {
	var answer whole[muteAnswer]
	err = c.post(ctx, "unmute", body, &answer)
	for _, a := range answer.Items {
		ended = append(ended, a.mute())
	}
	return ended, err
}

func (h *Handler) mutes(p *params) answer {
	at, covering := p.paging(), p.text("covering")
	q := storage.MuteQuery{ClientID: p.text("client_id"), Group: p.text("group"), Page: storage.Page{Before: at.cursor, Limit: at.limit + 1}}
	if !p.flag("all") {
		q.Since = p.now
	}
	return func(ctx context.Context) (any, error) {
		if covering == "" {
			return collect(h.store.Mutes(ctx, q), columns.Mutes, at.limit, func(m storage.Mute) int64 { return m.ID })
		}
		d, _ := h.hook.Device(covering) // one that presence does not know has no group
		found, err := h.store.MutesCovering(ctx, covering, d.Group, q)
		return slice(found, columns.Mutes, at), err
	}
}

func (h *Handler) mute(w http.ResponseWriter, r *http.Request) error {
	var body muteRequest
	if err := readBody(w, r, &body); err != nil {
		return err
	}
	const most = math.MaxInt64 / int64(time.Millisecond) // the hook has a lower limit, and says so
	length := time.Duration(min(max(body.Millis, -most), most)) * time.Millisecond

	ctx, cancel := context.WithTimeout(r.Context(), queryTimeout)
	defer cancel()
	m, err := h.operator(r).Mute(ctx, storage.MuteRequest{
		MuteTarget: storage.MuteTarget(body.muteTarget), From: body.From, For: length, Until: body.Until, Reason: body.Reason,
	})
	if err != nil {
		return muteError(err)
	}
	h.logMute(r, "muted", m)
	writeJSON(w, http.StatusOK, object(columns.Mutes, m))
	return nil
}

func (h *Handler) unmute(w http.ResponseWriter, r *http.Request) error {
	var body unmuteRequest
	if err := readBody(w, r, &body); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), queryTimeout)
	defer cancel()
	ended, err := h.endMutes(ctx, r, body)
	if err != nil {
		return muteError(err)
	}
	var answer whole[json.RawMessage]
	for _, m := range ended {
		h.logMute(r, "unmuted", m)
		answer.Items = append(answer.Items, object(columns.Mutes, m))
	}
	writeJSON(w, http.StatusOK, answer)
	return nil
}

func (h *Handler) endMutes(ctx context.Context, r *http.Request, body unmuteRequest) ([]storage.Mute, error) {
	switch {
	case body.ID == 0:
		return h.operator(r).Unmute(ctx, storage.MuteTarget(body.muteTarget))
	case body.muteTarget != muteTarget{}:
		return nil, badRequest("give either id or a target, not both")
	}
	m, err := h.operator(r).EndMute(ctx, body.ID)
	return []storage.Mute{m}, err
}

func muteError(err error) error {
	if errors.Is(err, plugin.ErrMutesNeedStore) {
		return refuse(http.StatusNotImplemented, "no_audit", "%v", err)
	}
	return err
}

func (h *Handler) logMute(r *http.Request, done string, m storage.Mute) {
	h.log.Info(done, "mute", m.ID, "target", m.String(), "starts", m.From, "ends", m.Until,
		"caller", CallerFrom(r.Context()).Name, "from", r.RemoteAddr)
}
