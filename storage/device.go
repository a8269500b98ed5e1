package storage

import (
	"context"
	"database/sql"
	"iter"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A Device is the presence of one client id, across its connections.
type Device struct {
	ClientID string
	Name     string // "" if the inventory gives it none
	Group    string // "" if neither the inventory nor a rule gives it one
	Labels   Labels // from the inventory; set only when read from the audit
	Gateway  string // the device that it is a child of, if any

	State  State
	Reason EndReason // why it is not online; "" if it is
	Since  time.Time // when it entered State
	// Seq rises with every change of the device, across restarts and crashes.
	// It stays below 2^53.
	Seq int64

	Flapping  bool
	RivalAddr string // the other peer that uses this id; "" if there is no conflict

	// These are of its latest session, and zero if it was never seen.
	SessionID  int64
	Node       string
	Username   string
	RemoteAddr string
	LastSeenAt time.Time

	// Excused is how far the broker's downtime has put off a sleeping device's
	// deadline.
	Excused time.Duration
	// NoDataFor is how long it had been connected without the data that a rule
	// expects, as of its last change.
	NoDataFor time.Duration
	// DataTopic is the topic filter that NoDataFor is about, or "" for any topic.
	DataTopic string
}

// Labels are the other columns of a device's row in the inventory, as a JSON object
// whose values are text. They are "" if it has none.
type Labels string

// State is what is known of a device.
type State string

// The states of a device.
const (
	Online   State = "online"
	Stale    State = "stale"    // connected, but its data has stopped
	Sleeping State = "sleeping" // away on schedule, and due back
	Overdue  State = "overdue"  // did not wake
	Offline  State = "offline"

	NeverSeen State = "never_seen" // in the inventory, but it has not connected
)

// States lists every State.
func States() []State { return []State{Online, Stale, Sleeping, Overdue, Offline, NeverSeen} }

// Connected reports whether a device in this state is heard on an open session.
func (s State) Connected() bool { return s == Online || s == Stale }

// DeviceChanged records the present state of d. Only the latest state of a
// device waits to be written, so these records are never lost to a full queue.
func (r *Run) DeviceChanged(d Device) {
	r.queue.device(d.ClientID, d.Seq, deviceRow{session: d.SessionID, row: d.row()})
}

func (d *Device) row() stmt.Row {
	return stmt.NewRow().
		Text(d.ClientID).Optional(d.Group).Text(string(d.State)).Optional(string(d.Reason)).Time(d.Since).Int(d.Seq).
		Bool(d.Flapping).Optional(d.RivalAddr).
		Int(d.SessionID).Text(d.Node).Text(d.Username).Text(d.RemoteAddr).Time(d.LastSeenAt).
		Millis(d.Excused).Millis(d.NoDataFor).Optional(d.DataTopic).Optional(d.Gateway).Done()
}

// DeviceForgotten records that a device is no longer known, as change seq, unless
// it has had a session after the given one. Its sessions and timeouts stay.
func (r *Run) DeviceForgotten(clientID string, sessionID, seq int64) {
	r.queue.device(clientID, seq, deviceRow{session: sessionID})
	r.mode.Notify(Notice{NoticeForget, clientID, sessionID})
}

// A deviceRow is the state of a device. That of a forgotten one has no row.
type deviceRow struct {
	session int64
	row     stmt.Row
	ignored bool // the row is for ignored_devices
}

var insertDevices = upsertDevices("device_states")

// upsertDevices writes to a table with the columns of device_states.
//
// The state that comes with the latest session stands, so nothing that a broker
// says late about a device that has left it can replace what the next has said.
func upsertDevices(table string) stmt.Insert {
	return stmt.NewInsert(table, deviceColumns+", dry_topic, gateway, run_id, batch", `
	ON CONFLICT (client_id) DO UPDATE SET
		group_name = excluded.group_name, state = excluded.state, reason = excluded.reason,
		since_at = excluded.since_at, flapping = excluded.flapping, rival_addr = excluded.rival_addr,
		session_id = excluded.session_id, node = excluded.node, username = excluded.username,
		remote_addr = excluded.remote_addr, last_seen_at = excluded.last_seen_at, excused_ms = excluded.excused_ms,
		dry_ms = excluded.dry_ms, dry_topic = excluded.dry_topic, gateway = excluded.gateway,
		run_id = excluded.run_id, batch = excluded.batch,
		seq = CASE WHEN excluded.seq >= `+table+`.seq THEN excluded.seq ELSE `+table+`.seq + 1 END
	WHERE excluded.session_id >= `+table+`.session_id`)
}

// writeDevices writes those of devices that ids name. The ids must be sorted, as at
// every broker, so that none of them deadlock.
func writeDevices(tx *sql.Tx, ids []string, devices map[string]deviceRow, run, batch int64) error {
	rows := make([]stmt.Row, 0, len(ids))
	for _, id := range ids {
		d := devices[id]
		if d.row != nil && !d.ignored {
			rows = append(rows, d.row)
			continue
		}
		if err := insertDevices.Exec(tx, rows, run, batch); err != nil {
			return err
		}
		rows = rows[:0]
		if err := removeDevice(tx, id, d, run, batch); err != nil {
			return err
		}
	}
	return insertDevices.Exec(tx, rows, run, batch)
}

// removeDevice writes a device that has been forgotten or is ignored.
func removeDevice(tx *sql.Tx, id string, d deviceRow, run, batch int64) error {
	const unlessLater = ` WHERE client_id = $1 AND session_id <= $2`
	if _, err := tx.Exec(`DELETE FROM device_states`+unlessLater, id, d.session); err != nil {
		return err
	}
	if d.ignored {
		return insertIgnoredDevices.Exec(tx, []stmt.Row{d.row}, run, batch)
	}
	_, err := tx.Exec(`DELETE FROM ignored_devices`+unlessLater, id, d.session)
	return err
}

// A KnownDevice is a device as a run reads it from the audit.
type KnownDevice struct {
	Device
	// Ours is true if this run has taken charge of it from one that is over. If it
	// sleeps, nobody else waits for it to wake.
	Ours bool
}

// KnownDevices streams all devices, in no order. An error ends the sequence.
func (r *Run) KnownDevices(ctx context.Context) iter.Seq2[KnownDevice, error] {
	return stmt.Explained(r.store.Source(), "devices", stmt.Select(ctx, r.store.db.Reader(), r.scanKnown, selectKnown))
}

const selectKnown = `SELECT ` + deviceColumns + `, dry_topic, gateway, run_id FROM device_states`

func (r *Run) scanKnown(rows *sql.Rows) (d KnownDevice, err error) {
	var run int64
	err = rows.Scan(append(d.fields(), column.Text(&d.DataTopic), column.Text(&d.Gateway), &run)...)
	d.Ours = run == r.id
	r.sawSession(d.SessionID)
	return d, err
}

const deviceColumns = `
	client_id, group_name, state, reason, since_at, seq, flapping, rival_addr,
	session_id, node, username, remote_addr, last_seen_at, excused_ms, dry_ms`

// fields returns where to scan deviceColumns.
func (d *Device) fields() []any {
	return []any{
		&d.ClientID, column.Text(&d.Group), (*string)(&d.State), column.Text((*string)(&d.Reason)),
		column.Time(&d.Since), &d.Seq, &d.Flapping, column.Text(&d.RivalAddr),
		&d.SessionID, &d.Node, &d.Username, &d.RemoteAddr, column.Time(&d.LastSeenAt),
		column.Millis(&d.Excused), column.Millis(&d.NoDataFor),
	}
}
