package api

import (
	"context"
	"time"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/internal/when"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

func (h *Handler) sessions(p *params) answer {
	w, at := p.window(), p.paging()
	q := storage.SessionQuery{
		ClientID: p.text("client_id"), Reason: choice(p, "reason", storage.EndReasons()), OpenOnly: p.flag("open"),
		Since: w.Since, Until: w.Until, Page: storage.Page{Before: at.cursor, Limit: at.limit + 1},
	}
	return func(ctx context.Context) (any, error) {
		return collect(h.store.Sessions(ctx, q), columns.Sessions, at.limit, func(s storage.Session) int64 { return s.ID })
	}
}

func (h *Handler) timeouts(p *params) answer {
	w, at := p.window(), p.paging()
	q := storage.TimeoutQuery{
		ClientID: p.text("client_id"), Kind: choice(p, "kind", storage.TimeoutKinds()),
		Since: w.Since, Until: w.Until, Page: storage.Page{Before: at.cursor, Limit: at.limit + 1},
	}
	return func(ctx context.Context) (any, error) {
		return collect(h.store.Timeouts(ctx, q), columns.Timeouts, at.limit, func(t storage.Timeout) int64 { return t.ID })
	}
}

type bucket struct {
	Since report.Value `json:"since_at"`
	Count int          `json:"count"`
}

func (h *Handler) timeoutCounts(p *params) answer {
	w, step := p.window(), parsed(p, "step", time.Hour, when.Duration)
	return func(ctx context.Context) (any, error) {
		buckets, err := h.store.TimeoutBuckets(ctx, w, step)
		items := make([]bucket, len(buckets))
		for i, b := range buckets {
			items[i] = bucket{report.Time(b.Start), b.Count}
		}
		return whole[bucket]{items}, err
	}
}

func (h *Handler) incidents(p *params) answer {
	w, at := p.window(), p.paging()
	return func(ctx context.Context) (any, error) {
		all, err := analysis.Of(h.store).Incidents(ctx, analysis.IncidentQuery{Window: w, Limit: at.reach()})
		for i := range all {
			all[i].Missing = within(maxPageBytes/16, all[i].Missing)
		}
		return slice(all, columns.Incidents, at), err
	}
}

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

func (h *Handler) uptime(p *params) answer {
	clientID, w := p.required("client_id"), p.window()
	return func(ctx context.Context) (any, error) {
		u, err := analysis.Of(h.store).Uptime(ctx, clientID, w)
		return object(columns.Uptimes, u), err
	}
}

type fleetUptime struct {
	Since      report.Value `json:"since_at"`
	Until      report.Value `json:"until_at"`
	Devices    int          `json:"devices"`
	Share      report.Value `json:"share"`
	Outages    int          `json:"outages"`
	BrokerDown report.Value `json:"broker_down_ms"`
	page
}

func (h *Handler) fleetUptime(p *params) answer {
	at := p.paging()
	q := analysis.FleetQuery{Window: p.window(), Group: p.text("group"), Limit: at.reach()}
	return func(ctx context.Context) (any, error) {
		f, err := analysis.Of(h.store).FleetUptime(ctx, q)
		return fleetUptime{
			Since: report.Time(f.Since), Until: report.Time(f.Until),
			Devices: f.Devices, Share: report.Share(f.Share).If(f.Devices > 0), Outages: f.Outages,
			BrokerDown: report.Millis(f.BrokerDown), page: slice(f.Worst, columns.Uptimes, at),
		}, err
	}
}
