package api

import (
	"context"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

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
