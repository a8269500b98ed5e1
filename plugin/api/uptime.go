package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/keepwatch/keepwatch/internal/calendar"
	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

func (h *Handler) uptime(p *params) answer {
	clientID, w := p.required("client_id"), p.period().Window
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

	Uncertain    report.Value `json:"uncertain_ms"`
	Muted        report.Value `json:"muted_ms"`
	BestShare    report.Value `json:"best_share"`
	PrunedBefore report.Value `json:"pruned_before"`
	page
}

func (h *Handler) fleetUptime(p *params) answer {
	at := p.pagingInTime()
	q := analysis.FleetQuery{Window: at.window(p.period().Window), Group: p.text("group"), Limit: at.reach()}
	return func(ctx context.Context) (any, error) {
		f, err := analysis.Of(h.store).FleetUptime(ctx, q)
		best, observed := f.Total.BestShare()
		return fleetUptime{
			Since: report.Time(f.Since), Until: report.Time(f.Until),
			Devices: f.Devices, Share: report.Share(f.Share).If(observed), Outages: f.Outages,
			BrokerDown: report.Millis(f.BrokerDown), page: slice(f.Worst, columns.Uptimes, at),
			Muted:     report.TotalMillis(f.Total.MutedMs),
			Uncertain: report.TotalMillis(f.Total.UncertainMs), BestShare: report.Share(best).If(observed), PrunedBefore: report.Time(f.PrunedBefore),
		}, err
	}
}

type groupUptime struct {
	Total json.RawMessage `json:"total"`
	page
}

// maxDownloadBytes bounds a report that cannot be paged. It holds some 50,000 groups.
const maxDownloadBytes = 8 << 20

func (h *Handler) groupUptime(p *params) answer {
	at, period, asCSV := p.paging(), p.period(), choice(p, "format", []string{"json", "csv"}) == "csv"
	q := analysis.FleetQuery{Window: period.Window, Group: p.text("group"), Limit: 1}
	if asCSV && (p.values.Has("cursor") || p.values.Has("limit")) {
		p.fail("CSV has every group, and takes no cursor or limit")
	}
	return func(ctx context.Context) (any, error) {
		f, err := analysis.Of(h.store).FleetUptime(ctx, q)
		if err != nil {
			return nil, err
		}
		rows := columns.GroupRows(f, period.zone)
		if asCSV {
			day := f.Since.In(cmp.Or(period.zone, time.UTC)).Format(time.DateOnly)
			return csvOf("uptime-"+day+".csv", columns.GroupUptimes, rows)
		}
		groups, total := rows[:len(rows)-1], rows[len(rows)-1]
		return groupUptime{object(columns.GroupUptimes, total), slice(groups, columns.GroupUptimes, at)}, nil
	}
}

// A period is a window, which may be a calendar month.
type period struct {
	storage.Window
	zone *time.Location // of the month; nil if it is none
}

func (p *params) period() period {
	w, zone := p.window(), parsed(p, "tz", nil, calendar.Zone)
	month := parsed(p, "month", storage.Window{}, func(s string) (m storage.Window, err error) {
		m.Since, m.Until, err = calendar.Month(s, cmp.Or(zone, time.UTC), p.now)
		return m, err
	})
	if month.Since.IsZero() {
		if zone != nil {
			p.fail("tz is the zone of month; give that too, or put an offset in since and until")
		}
		return period{Window: w}
	}
	if w != (storage.Window{}) {
		p.fail("give month, or since and until, not both")
	}
	return period{month, cmp.Or(zone, time.UTC)}
}

// A download is an answer that is a CSV file.
type download struct {
	name string // needs no quoting
	csv  []byte
}

func csvOf[T any](name string, columns []report.Column[T], rows []T) (download, error) {
	var out bytes.Buffer
	err := report.CSVLines(&out, columns)(rows)
	if out.Len() > maxDownloadBytes {
		return download{}, badRequest("the report is over %d MiB; ask for one group, or page through it as JSON", maxDownloadBytes>>20)
	}
	return download{name, out.Bytes()}, err
}

func (d download) write(w http.ResponseWriter) {
	w.Header().Set("Content-Disposition", `attachment; filename="`+d.name+`"`)
	write(w, http.StatusOK, "text/csv; charset=utf-8", d.csv)
}
