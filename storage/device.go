package storage

import (
	"context"
	"database/sql"
	"iter"
	"maps"
	"slices"
	"time"
)

// A Device is the presence of one client id, across its connections.
type Device struct {
	ClientID string
	Group    string // "" if no rule gives it one

	State  State
	Reason EndReason // why it is not online; "" if it is
	Since  time.Time // when it entered State
	// Seq rises with every change of the device, across restarts and crashes.
	// It stays below 2^53.
	Seq int64

	Flapping  bool
	RivalAddr string // the other peer that uses this id; "" if there is no conflict

	// These are of its latest session.
	SessionID  int64
	Username   string
	RemoteAddr string
	LastSeenAt time.Time

	// Excused is how far the broker's downtime has put off a sleeping device's
	// deadline.
	Excused time.Duration
	// Dry is how long it had been connected without the data that a rule
	// expects, as of its last change.
	Dry time.Duration
}

// State is what is known of a device.
type State string

// The states of a device.
const (
	Online   State = "online"
	Stale    State = "stale"    // connected, but its data has stopped
	Sleeping State = "sleeping" // disconnected in good order, and due back
	Overdue  State = "overdue"  // did not wake
	Offline  State = "offline"
)

// States lists every State.
func States() []State { return []State{Online, Stale, Sleeping, Overdue, Offline} }

// Connected reports whether a device in this state has an open session.
func (s State) Connected() bool { return s == Online || s == Stale }

// DeviceChanged records the present state of d. Only the latest state of a
// device waits to be written, so these records are never lost to a full queue.
func (r *Run) DeviceChanged(d Device) {
	r.queue.device(d.ClientID, d.Seq, newRow().
		text(d.ClientID).optional(d.Group).text(string(d.State)).optional(string(d.Reason)).time(d.Since).int(d.Seq).
		bool(d.Flapping).optional(d.RivalAddr).
		int(d.SessionID).text(d.Username).text(d.RemoteAddr).time(d.LastSeenAt).millis(d.Excused).millis(d.Dry).done())
}

// DeviceForgotten records that a device is no longer known, as change seq. Its
// sessions and timeouts stay.
func (r *Run) DeviceForgotten(clientID string, seq int64) {
	r.queue.device(clientID, seq, nil)
}

var insertDevices = newInsert("device_states", deviceColumns, `
	ON CONFLICT (client_id) DO UPDATE SET
		group_name = excluded.group_name, state = excluded.state, reason = excluded.reason,
		since_at = excluded.since_at, seq = excluded.seq, flapping = excluded.flapping,
		rival_addr = excluded.rival_addr, session_id = excluded.session_id, username = excluded.username,
		remote_addr = excluded.remote_addr, last_seen_at = excluded.last_seen_at, excused_ms = excluded.excused_ms,
		dry_ms = excluded.dry_ms`)

// writeDevices takes rows by client id, in which nil is a forgotten device.
func writeDevices(tx *sql.Tx, devices map[string]row) error {
	rows := make([]row, 0, len(devices))
	for _, id := range slices.Sorted(maps.Keys(devices)) {
		if r := devices[id]; r != nil {
			rows = append(rows, r)
		} else if _, err := tx.Exec(`DELETE FROM device_states WHERE client_id = ?`, id); err != nil {
			return err
		}
	}
	return insertDevices.exec(tx, rows)
}

// seqGap separates the change numbers of two runs. It is more than a run that
// crashed can have given out and not recorded.
const seqGap = 1 << 28

// A Handover is what a run needs to know of those before it.
type Handover struct {
	// Seq is above every change number that they gave out. It is also at least
	// the time in microseconds, so that it rises if the database is replaced.
	Seq int64
	// AliveAt is the last moment at which one was known to be running, or zero.
	AliveAt time.Time
}

// Handover returns what the run found at its start.
func (r *Run) Handover() Handover { return r.handover }

func readHandover(tx *sql.Tx) (h Handover, err error) {
	err = tx.QueryRow(`
		SELECT coalesce(max(last_seq), 0), max(alive_at) FROM broker_runs
		WHERE id = (SELECT max(id) FROM broker_runs)`).Scan(&h.Seq, timeColumn{&h.AliveAt})
	h.Seq = max(h.Seq+seqGap, time.Now().UnixMicro())
	return h, err
}

// resetDevices makes the stored states true of a broker that has only just
// started: nobody is connected, and no flag has been earned.
func resetDevices(tx *sql.Tx, h Handover) error {
	_, err := tx.Exec(`
		UPDATE device_states SET state = ?, seq = ?, (reason, since_at, last_seen_at) = (
			SELECT coalesce(max(s.end_reason), ?), coalesce(max(s.ended_at), ?), coalesce(max(s.last_seen_at), device_states.last_seen_at)
			FROM session_leases AS s WHERE s.id = session_id)
		WHERE state IN (?, ?)`, Offline, h.Seq, EndBrokerCrash, formatTime(h.AliveAt), Online, Stale)
	if err == nil {
		_, err = tx.Exec(`
			UPDATE device_states SET flapping = 0, rival_addr = NULL, seq = ?
			WHERE flapping = 1 OR rival_addr IS NOT NULL`, h.Seq)
	}
	return err
}

// KnownDevices streams the devices as the run found them, in no order. An error
// ends the sequence.
func (r *Run) KnownDevices(ctx context.Context) iter.Seq2[Device, error] {
	return stream(r.store, "devices", Page{}, scanDevice, func(f *filter) (*sql.Rows, error) {
		return f.db.QueryContext(ctx, `SELECT `+deviceColumns+` FROM device_states`)
	})
}

const deviceColumns = `
	client_id, group_name, state, reason, since_at, seq, flapping, rival_addr,
	session_id, username, remote_addr, last_seen_at, excused_ms, dry_ms`

func scanDevice(rows *sql.Rows) (d Device, err error) {
	err = rows.Scan(&d.ClientID, textColumn{&d.Group}, (*string)(&d.State), textColumn{(*string)(&d.Reason)},
		timeColumn{&d.Since}, &d.Seq, &d.Flapping, textColumn{&d.RivalAddr},
		&d.SessionID, &d.Username, &d.RemoteAddr, timeColumn{&d.LastSeenAt}, millisColumn(&d.Excused),
		millisColumn(&d.Dry))
	return d, err
}
