package storage

import (
	"context"
	"database/sql"
	"iter"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A device that a rule ignores leaves device_states as a forgotten one does, but its
// row moves to ignored_devices. That copy means nothing once the device is back.

var insertIgnoredDevices = upsertDevices("ignored_devices")

// DeviceIgnored records that d is left out of presence, and what state it is in there.
func (r *Run) DeviceIgnored(d Device) {
	r.queue.device(d.ClientID, d.Seq, deviceRow{session: d.SessionID, row: d.row(), ignored: true})
}

// IgnoredDevices streams the devices that rules have taken out of presence, in no order.
// One is connected only while its session is open. An error ends the sequence.
func (r *Run) IgnoredDevices(ctx context.Context) iter.Seq2[Device, error] {
	scan := func(rows *sql.Rows) (d Device, err error) {
		err = rows.Scan(append(d.fields(), column.Text(&d.DataTopic), column.Text(&d.Gateway))...)
		return d, err
	}
	view := orphanedDevices(`NOT EXISTS (SELECT 1 FROM session_leases WHERE id = d.session_id AND ended_at IS NULL)`)
	return stmt.Explained(r.store.Source(), "ignored devices", stmt.Select(ctx, r.store.db.Reader(), scan, `
		SELECT client_id, group_name, `+view.state+`, `+view.reason+`, `+view.since+`, seq, flapping, rival_addr,
			session_id, node, username, remote_addr, last_seen_at, excused_ms, dry_ms, dry_topic, gateway
		FROM ignored_devices AS d WHERE NOT EXISTS (SELECT 1 FROM device_states WHERE client_id = d.client_id)`))
}
