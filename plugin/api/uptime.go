package api

import (
	"context"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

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
