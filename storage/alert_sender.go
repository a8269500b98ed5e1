package storage

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// One run at a time sends alerts: the one named in alert_sender. Another may put its
// own id there once that run has stopped, resigned or been closed out. The sender checks the
// row with each write, so one that was wrongly taken for dead cannot undo its successor's work.

// ErrNotSender says that another broker has taken over the sending of alerts.
var ErrNotSender = errors.New("another broker sends the alerts")

// senderCheck is how often a standby looks at what it knows of the sender. That takes no query.
const senderCheck = 200 * time.Millisecond

// keepSender changes one row, unless another run is the sender.
const keepSender = `INSERT INTO alert_sender (id, run_id) VALUES (1, $1)
	ON CONFLICT (id) DO UPDATE SET run_id = excluded.run_id WHERE alert_sender.run_id = excluded.run_id`

// BecomeSender waits until this run is the one that sends alerts. It returns the alerts
// that are open or have yet to be delivered, oldest first. resigned must receive after each
// [NoticeResigned].
func (r *Run) BecomeSender(ctx context.Context, resigned <-chan struct{}) ([]Alert, error) {
	for {
		sender, err := r.claimSender(ctx)
		if err != nil {
			return nil, fmt.Errorf("elect the sender of alerts in %s: %w", r.store.Name(), err)
		}
		if sender == r.id {
			return r.store.unfinishedAlerts(ctx)
		}
		r.awaitVacancy(ctx, sender, resigned)
	}
}

func (r *Run) awaitVacancy(ctx context.Context, sender int64, resigned <-chan struct{}) {
	for range clock.Every(ctx, senderCheck) {
		select {
		case <-resigned:
			return
		default:
		}
		if r.mode.Gone(sender) {
			return
		}
	}
}

// Resign lets another run send the alerts, if this one does.
func (r *Run) Resign(ctx context.Context) error {
	err := r.store.update(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `UPDATE alert_sender SET run_id = 0 WHERE run_id = $1`, r.id)
		return err
	})
	if err != nil {
		return fmt.Errorf("resign as the sender of alerts in %s: %w", r.store.Name(), err)
	}
	r.mode.Notify(Notice{Kind: NoticeResigned})
	return nil
}

// claimSender takes the place of a sender that is gone, and returns who then has it.
func (r *Run) claimSender(ctx context.Context) (sender int64, err error) {
	err = r.store.update(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, keepSender, r.id); err != nil { // which locks the row
			return err
		}
		_, err := tx.ExecContext(ctx, `UPDATE alert_sender SET run_id = $1
			WHERE run_id NOT IN (SELECT id FROM broker_runs WHERE stopped_at IS NULL AND settled_at IS NULL)`, r.id)
		if err != nil {
			return err
		}
		return tx.QueryRowContext(ctx, `SELECT run_id FROM alert_sender`).Scan(&sender)
	})
	return sender, err
}

func (s *Store) unfinishedAlerts(ctx context.Context) ([]Alert, error) {
	open, err := stmt.Collect(s.Alerts(ctx, AlertQuery{Open: true}))
	if err != nil {
		return nil, err
	}
	pending, err := stmt.Collect(s.Alerts(ctx, AlertQuery{Undelivered: true}))
	if err != nil {
		return nil, err
	}
	all := append(open, pending...)
	slices.SortFunc(all, func(a, b Alert) int { return cmp.Compare(a.ID, b.ID) })
	return slices.CompactFunc(all, func(a, b Alert) bool { return a.ID == b.ID }), nil
}

// Revived receives after the other brokers have taken this run for dead. One of them
// may be the sender now, which [Run.SaveAlerts] will tell.
func (r *Run) Revived() <-chan struct{} { return r.revived }

// An AlertChange is the present state of an alert and of its deliveries.
type AlertChange struct {
	Alert
	SameDevices bool // as when it was last saved
}

var (
	insertAlerts = stmt.NewInsert("alerts", alertColumns, ` ON CONFLICT (id) DO UPDATE SET
		kind = excluded.kind, group_name = excluded.group_name, client_id = excluded.client_id, resolved_at = excluded.resolved_at,
		began_at = excluded.began_at, subject = excluded.subject, text = excluded.text, resolved_text = excluded.resolved_text, link = excluded.link`)
	insertAlertDevices = stmt.NewInsert("alert_devices", "alert_id, client_id", " ON CONFLICT DO NOTHING")
	insertDeliveries   = stmt.NewInsert("alert_deliveries", deliveryColumns, ` ON CONFLICT (alert_id, receiver, event) DO UPDATE SET
		state = excluded.state, attempts = excluded.attempts, tried_at = excluded.tried_at, error = excluded.error`)
)

// SaveAlerts writes changes in one transaction. Unlike other records they are not
// queued, since a sender needs to know when they are safe. With asSender, it writes
// nothing and returns [ErrNotSender] if this run has been replaced.
func (r *Run) SaveAlerts(ctx context.Context, changes []AlertChange, asSender bool) error {
	err := r.store.update(ctx, func(tx *sql.Tx) error {
		if asSender {
			kept, err := stmt.RowsAffected(tx.ExecContext(ctx, keepSender, r.id))
			if err != nil || kept == 0 {
				return cmp.Or(err, ErrNotSender)
			}
		}
		return writeAlerts(tx, changes)
	})
	if err != nil {
		return fmt.Errorf("write alerts to %s: %w", r.store.Name(), err)
	}
	return nil
}

func writeAlerts(tx *sql.Tx, changes []AlertChange) error {
	var alerts, devices, deliveries []stmt.Row
	for _, c := range changes {
		alerts = append(alerts, alertRow(c.Alert))
		for _, d := range c.Deliveries {
			deliveries = append(deliveries, deliveryRow(d))
		}
		if c.SameDevices {
			continue
		}
		if _, err := tx.Exec(`DELETE FROM alert_devices WHERE alert_id = $1`, c.ID); err != nil {
			return err
		}
		for _, id := range c.Devices {
			devices = append(devices, stmt.NewRow().Int(c.ID).Text(id).Done())
		}
	}
	if err := insertAlerts.Exec(tx, alerts); err != nil {
		return err
	}
	if err := insertAlertDevices.Exec(tx, devices); err != nil {
		return err
	}
	return insertDeliveries.Exec(tx, deliveries)
}

func alertRow(a Alert) stmt.Row {
	row := stmt.NewRow().Int(a.ID).Text(a.Name).Text(string(a.Kind)).Text(a.Group).Text(a.ClientID).Time(a.FiredAt)
	row = timeIfSet(timeIfSet(row, a.ResolvedAt), a.Since)
	return row.Text(a.Key).Text(a.Text).Text(a.ResolvedText).Text(a.Link).Text(a.Node).Done()
}

func deliveryRow(d Delivery) stmt.Row {
	row := stmt.NewRow().Int(d.AlertID).Text(d.Receiver).Text(string(d.Event)).Text(string(d.State)).Int(int64(d.Attempts))
	return timeIfSet(row, d.TriedAt).Text(d.Error).Done()
}

func timeIfSet(row stmt.Row, t time.Time) stmt.Row {
	if t.IsZero() {
		return row.Null()
	}
	return row.Time(t)
}

// Gone is true of every other run, since this one has the claim on the file.
func (*solo) Gone(int64) bool { return true }
