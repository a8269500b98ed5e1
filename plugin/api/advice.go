package api

import (
	"context"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

func (h *Handler) advice(p *params) answer {
	q, at := analysis.AdviceQuery{Window: p.window(), Group: p.text("group")}, p.paging()
	return func(ctx context.Context) (any, error) {
		all, err := analysis.Of(h.store).Advise(ctx, q)
		return slice(all, columns.Advice, at), err
	}
}
