package api

import (
	"context"
	"time"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/internal/when"
	"github.com/keepwatch/keepwatch/storage"
)

func (h *Handler) sessions(p *params) answer {
	w, at := p.window(), p.paging()
	q := storage.SessionQuery{
		ClientID: p.text("client_id"), Group: p.text("group"), Reason: choice(p, "reason", storage.EndReasons()), OpenOnly: p.flag("open"),
		Since: w.Since, Until: w.Until, Page: storage.Page{Before: at.cursor, Limit: at.limit + 1},
	}
	return h.byName(&q.ClientID, func(ctx context.Context) (any, error) {
		return collect(h.store.Sessions(ctx, q), columns.Sessions, at.limit, func(s storage.Session) int64 { return s.ID })
	})
}

func (h *Handler) timeouts(p *params) answer {
	w, at := p.window(), p.paging()
	q := storage.TimeoutQuery{
		ClientID: p.text("client_id"), Group: p.text("group"), Kind: choice(p, "kind", storage.TimeoutKinds()),
		Since: w.Since, Until: w.Until, Page: storage.Page{Before: at.cursor, Limit: at.limit + 1},
	}
	return h.byName(&q.ClientID, func(ctx context.Context) (any, error) {
		return collect(h.store.Timeouts(ctx, q), columns.Timeouts, at.limit, func(t storage.Timeout) int64 { return t.ID })
	})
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
