package api

import (
	"context"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/storage"
)

func (h *Handler) sessions(p *params) answer {
	q := storage.SessionQuery{ClientID: p.text("client_id"), Reason: choice(p, "reason", storage.EndReasons()), OpenOnly: p.flag("open")}
	var limit int
	q.Since, q.Until = p.window(0)
	q.Page, limit = p.byID()
	return func(ctx context.Context) (any, error) {
		return collect(h.store.Sessions(ctx, q), columns.Sessions, limit, func(s storage.Session) string { return idCursor(s.ID) })
	}
}

func (h *Handler) timeouts(p *params) answer {
	q := storage.TimeoutQuery{ClientID: p.text("client_id"), Kind: choice(p, "kind", storage.TimeoutKinds())}
	var limit int
	q.Since, q.Until = p.window(0)
	q.Page, limit = p.byID()
	return func(ctx context.Context) (any, error) {
		return collect(h.store.Timeouts(ctx, q), columns.Timeouts, limit, func(t storage.Timeout) string { return idCursor(t.ID) })
	}
}
