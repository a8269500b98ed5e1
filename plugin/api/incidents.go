package api

import (
	"context"
	"net/http"
	"slices"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

type incidentPage struct {
	page
	PrunedBefore report.Value `json:"pruned_before"`
}

func (h *Handler) incidents(p *params) answer {
	at := p.pagingInTime()
	q := analysis.IncidentQuery{Window: p.window(), Group: p.text("group"), OpenOnly: p.flag("open")}
	if at.cursor > 0 { // the first page is of the present, which no until includes
		q.Window = at.window(q.Window)
	}
	return func(ctx context.Context) (any, error) {
		list, err := analysis.Of(h.store).ListIncidents(ctx, q)
		for i := range list.Incidents {
			shorten(&list.Incidents[i])
		}
		return incidentPage{slice(list.Incidents, columns.Incidents, at), report.Time(list.PrunedBefore)}, err
	}
}

func (h *Handler) incident(p *params) answer {
	id := p.required("id")
	return func(ctx context.Context) (any, error) {
		r, err := analysis.Of(h.store).Incident(ctx, id)
		shorten(&r.Incident)
		return object(columns.Incidents, r.Incident), err
	}
}

func (h *Handler) incidentDevices(p *params) answer {
	id, fate, at := p.required("id"), choice(p, "fate", analysis.Fates()), p.paging()
	return func(ctx context.Context) (any, error) {
		r, err := analysis.Of(h.store).Incident(ctx, id)
		devices := slices.DeleteFunc(r.Struck, func(d analysis.IncidentDevice) bool { return fate != "" && d.Fate != fate })
		return slice(devices, columns.IncidentDevices, at), err
	}
}

type incidentTarget struct {
	ID string `json:"id"`
}

func (h *Handler) closeIncident(w http.ResponseWriter, r *http.Request) error {
	var t incidentTarget
	if err := readBody(w, r, &t); err != nil {
		return err
	}
	if t.ID == "" {
		return badRequest("id is required")
	}
	if h.store == nil {
		return refuse(http.StatusNotImplemented, "no_audit", "this broker keeps no audit")
	}
	caller := CallerFrom(r.Context())
	_, err := h.inTurn(r.Context(), func(ctx context.Context) (any, error) {
		return nil, analysis.Of(h.store).CloseIncident(ctx, t.ID, caller.Identity())
	})
	if err != nil {
		return err
	}
	h.operator(r).Record(storage.ActionCloseIncident, storage.TargetIncident, t.ID, "")
	h.log.Info("closed an incident", "incident", t.ID, "caller", caller.Name, "from", r.RemoteAddr)
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// CloseIncident ends an open incident.
func (c Client) CloseIncident(ctx context.Context, id string) error {
	return c.post(ctx, "close-incident", incidentTarget{id}, nil)
}

// shorten keeps long client ids from filling a page.
func shorten(inc *analysis.Incident) { inc.Missing = within(maxPageBytes/16, inc.Missing) }

// within returns as many of ids as fit in size bytes.
func within(size int, ids []string) []string {
	for i, id := range ids {
		size -= len(id)
		if size < 0 {
			return ids[:i]
		}
	}
	return ids
}
