package api

import (
	"context"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/storage"
)

func (h *Handler) refusals(p *params) answer {
	w, at := p.window(), p.paging()
	q := storage.RefusalQuery{
		ClientID: p.text("client_id"), Username: p.text("username"), Host: p.text("address"), Reason: choice(p, "reason", storage.RefusalReasons()),
		Since: w.Since, Until: w.Until, Page: storage.Page{Before: at.cursor, Limit: at.limit + 1},
	}
	return h.byName(&q.ClientID, func(ctx context.Context) (any, error) {
		return collect(h.store.Refusals(ctx, q), columns.Refusals, at.limit, func(r storage.Refusal) int64 { return r.ID })
	})
}

func (h *Handler) denials(p *params) answer {
	w, at := p.window(), p.paging()
	q := storage.DenialQuery{
		ClientID: p.text("client_id"), Since: w.Since, Until: w.Until, Page: storage.Page{Before: at.cursor, Limit: at.limit + 1},
	}
	return h.byName(&q.ClientID, func(ctx context.Context) (any, error) {
		return collect(h.store.Denials(ctx, q), columns.Denials, at.limit, func(d storage.Denial) int64 { return d.ID })
	})
}
