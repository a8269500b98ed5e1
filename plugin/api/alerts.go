package api

import (
	"context"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/storage"
)

func (h *Handler) alerts(p *params) answer {
	w, at := p.window(), p.paging()
	q := storage.AlertQuery{
		ID: p.number("id", 0, 1, 1<<53), Open: p.flag("open"), Undelivered: p.flag("undelivered"),
		ClientID: p.text("client_id"), Group: p.text("group"), Name: p.text("name"), Kind: choice(p, "kind", storage.AlertKinds()),
		Since: w.Since, Until: w.Until, Page: storage.Page{Before: at.cursor, Limit: at.limit + 1},
	}
	return h.byName(&q.ClientID, func(ctx context.Context) (any, error) {
		return collect(h.store.Alerts(ctx, q), columns.Alerts, at.limit, func(a storage.Alert) int64 { return a.ID })
	})
}
