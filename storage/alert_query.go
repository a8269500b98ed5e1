package storage

import (
	"context"
	"database/sql"
	"iter"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

const (
	alertColumns    = "id, name, kind, group_name, client_id, fired_at, resolved_at, began_at, subject, text, resolved_text, link, node"
	deliveryColumns = "alert_id, receiver, event, state, attempts, tried_at, error"

	undelivered = "id IN (SELECT alert_id FROM alert_deliveries WHERE state = 'pending')"

	// Prune keeps an alert that is open, or has yet to be delivered.
	expiredAlert   = "resolved_at < $1 AND NOT " + undelivered
	ofExpiredAlert = "alert_id IN (SELECT id FROM alerts WHERE " + expiredAlert + ")"

	// alertsAtOnce is how many alerts are read before their devices and deliveries are.
	alertsAtOnce = 200
)

// An AlertQuery selects alerts. A zero field matches all.
type AlertQuery struct {
	ID           int64
	Open         bool   // only those that are not resolved
	Undelivered  bool   // only those with a pending delivery
	ClientID     string // those that are about this device, alone or among others
	Group        string
	Name         string
	Kind         AlertKind
	Since, Until time.Time // those that were open at some time in between
	Page
}

// Alerts streams the alerts that match q, newest first, with their devices and
// deliveries. An error ends the sequence.
func (s *Store) Alerts(ctx context.Context, q AlertQuery) iter.Seq2[Alert, error] {
	return func(yield func(Alert, error) bool) {
		for page := q; ; {
			left := page.Limit
			if left <= 0 || left > alertsAtOnce {
				page.Limit = alertsAtOnce
			}
			alerts, err := s.alertPage(ctx, page)
			if err != nil {
				yield(Alert{}, err)
				return
			}
			for _, a := range alerts {
				if !yield(a, nil) {
					return
				}
			}
			if len(alerts) < page.Limit || len(alerts) == left {
				return
			}
			page.Page = Page{Before: alerts[len(alerts)-1].ID, Limit: left - len(alerts)}
		}
	}
}

func (s *Store) alertPage(ctx context.Context, q AlertQuery) (alerts []Alert, err error) {
	defer s.Source().Explain(&err, "alerts")
	alerts, err = stmt.Collect(selectSince(ctx, s, 2, "alerts", scanAlert, func() (*sql.Rows, error) {
		return s.alertFilter(q).Query(ctx, "SELECT "+alertColumns+" FROM alerts")
	}))
	if err != nil {
		return nil, err
	}
	for i := range alerts {
		a := &alerts[i]
		a.Devices, err = stmt.Collect(stmt.Select(ctx, s.db.Reader(), stmt.ScanOne[string],
			`SELECT client_id FROM alert_devices WHERE alert_id = $1 ORDER BY client_id`, a.ID))
		if err != nil {
			return nil, err
		}
		a.Deliveries, err = stmt.Collect(stmt.Select(ctx, s.db.Reader(), scanDelivery,
			`SELECT `+deliveryColumns+` FROM alert_deliveries WHERE alert_id = $1 ORDER BY receiver, event`, a.ID))
		if err != nil {
			return nil, err
		}
	}
	return alerts, nil
}

func (s *Store) alertFilter(q AlertQuery) *stmt.Filter {
	f := s.filter("alerts", q.Page)
	if q.ID != 0 {
		f.Equal("id = %s", q.ID)
	}
	if q.Undelivered {
		f.Equal(undelivered)
	}
	if q.Open {
		f.Equal("resolved_at IS NULL")
	}
	if q.ClientID != "" {
		f.Equal("id IN (SELECT alert_id FROM alert_devices WHERE client_id = %s)", q.ClientID)
	}
	equalIfSet(f, "group_name", q.Group)
	equalIfSet(f, "name", q.Name)
	equalIfSet(f, "kind", string(q.Kind))
	if !q.Since.IsZero() {
		f.Check("resolved_at IS NULL OR resolved_at >= %s", column.FormatTime(q.Since))
	}
	if !q.Until.IsZero() {
		f.Check("fired_at < %s", column.FormatTime(q.Until))
	}
	return f
}

func scanAlert(rows *sql.Rows) (a Alert, err error) {
	err = rows.Scan(&a.ID, &a.Name, (*string)(&a.Kind), &a.Group, &a.ClientID, column.Time(&a.FiredAt), column.Time(&a.ResolvedAt),
		column.Time(&a.Since), &a.Key, &a.Text, &a.ResolvedText, &a.Link, &a.Node)
	return a, err
}

func scanDelivery(rows *sql.Rows) (d Delivery, err error) {
	err = rows.Scan(&d.AlertID, &d.Receiver, (*string)(&d.Event), (*string)(&d.State), &d.Attempts, column.Time(&d.TriedAt), &d.Error)
	return d, err
}
