package storage

import (
	"context"
	"database/sql"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// Errors of the queries about devices.
var (
	ErrUnknownDevice = errors.New("not a known device")
	ErrBadQuery      = errors.New("bad query") // the caller's mistake, such as a cursor that no page gave
)

// Problem reports whether the device needs a look: it is stale, overdue, never
// seen, flapping, fought over, or offline for any reason but its own DISCONNECT or
// the loss of its gateway.
func (d Device) Problem() bool {
	return d.State == Stale || d.State == Overdue || d.State == NeverSeen || d.Flapping || d.RivalAddr != "" ||
		d.State == Offline && d.Reason != EndDisconnect && d.Reason != EndGateway
}

// A DeviceQuery selects devices. A zero field matches all.
type DeviceQuery struct {
	ProblemsOnly bool // see [Device.Problem]
	UnlistedOnly bool // those that are not in the inventory
	Ungrouped    bool // those that are in no group
	State        State
	Group        string
	Gateway      string // only its children
	Search       string // a part of the client id or of the name, in any case

	Cursor string // the Next of the previous page; "" starts at the top
	Limit  int    // at most this many; 0 is all
}

// A DevicePage is a part of a list of devices.
type DevicePage struct {
	Devices []Device
	Next    string // the cursor of the next page, safe in a URL; "" on the last
}

// deviceView returns the devices as they will be once every dead run is closed out.
func (s *Store) deviceView(ctx context.Context) (deviceView, error) {
	dead, err := s.deadRuns(ctx)
	if len(dead) > 0 {
		return orphanedDevices(dead.cond()), err
	}
	return deviceView{"FALSE", "state", "reason", "since_at", "flapping", "rival_addr"}, err
}

// problem is SQL for [Device.Problem].
func (v deviceView) problem() string {
	return `(` + v.flapping + ` OR ` + v.rival + ` IS NOT NULL OR CASE state
		WHEN 'online' THEN ` + v.orphaned + ` AND ` + v.state + ` <> 'sleeping' WHEN 'stale' THEN ` + v.state + ` <> 'sleeping'
		WHEN 'sleeping' THEN FALSE WHEN 'offline' THEN coalesce(reason, '') NOT IN ('disconnect', 'gateway') ELSE TRUE END)`
}

// A deviceList reads devices from their two places: those that have connected, and
// those that are only in the inventory.
type deviceList struct {
	deviceView
	store        *Store
	migrated     bool // the schema has gateways, and may have an inventory
	hasInventory bool
}

func (s *Store) deviceList(ctx context.Context) (l deviceList, err error) {
	l.store = s
	l.deviceView, err = s.deviceView(ctx)
	if err == nil {
		l.migrated, err = s.Source().Has(ctx, 2)
	}
	if err == nil {
		l.hasInventory, err = s.hasInventory(ctx)
	}
	return l, err
}

// listed is SQL for a column of the inventory, given a row d of devices.
func (l deviceList) listed(column string) string {
	if !l.hasInventory {
		return "CAST(NULL AS text)"
	}
	return listed(column, "d")
}

// added is SQL for a column that device_states has and the view lacks, given a row d of it.
func (l deviceList) added(column string) string {
	if !l.migrated {
		return "NULL"
	}
	return `(SELECT ` + column + ` FROM device_states WHERE device_states.client_id = d.client_id)`
}

// seen returns the first devices that have connected, and meet f.
func (l deviceList) seen(ctx context.Context, f *stmt.Filter, limit int) ([]Device, error) {
	scan := func(rows *sql.Rows) (d Device, err error) {
		err = rows.Scan(append(d.fields(), column.Text(&d.Name), column.Text((*string)(&d.Labels)), column.Text(&d.Gateway), column.Text(&d.DataTopic))...)
		return d, err
	}
	return stmt.Collect(stmt.Select(ctx, l.store.db.Reader(), scan, `
		SELECT client_id, group_name, `+l.state+`, `+l.reason+`, `+l.since+`, seq, `+l.flapping+`, `+l.rival+`,
			session_id, node, username, remote_addr, last_seen_at, excused_ms, dry_ms,
			`+l.listed("name")+`, `+l.listed("labels")+`, `+l.added("gateway")+`, `+l.added("dry_topic")+`
		FROM devices AS d`+f.Where()+` ORDER BY client_id`+stmt.Limit(limit), f.Args...))
}

// neverSeen is seen for those that have not.
func (l deviceList) neverSeen(ctx context.Context, f *stmt.Filter, limit int) ([]Device, error) {
	if !l.hasInventory {
		return nil, nil
	}
	scan := func(rows *sql.Rows) (Device, error) {
		d := Device{State: NeverSeen}
		err := rows.Scan(&d.ClientID, column.Text(&d.Name), column.Text(&d.Group), column.Text((*string)(&d.Labels)), column.Time(&d.Since))
		return d, err
	}
	return stmt.Collect(stmt.Select(ctx, l.store.db.Reader(), scan,
		`SELECT client_id, name, group_name, labels, listed_at FROM never_seen_devices`+f.Where()+` ORDER BY client_id`+stmt.Limit(limit), f.Args...))
}

// A cursor is a client id after the letter of the part of the list it is in.
const (
	amongProblems = 'p'
	amongTheRest  = 'r'
)

// part returns the devices of one part of the list that match q and follow a client id.
// Unless limit is 0, only that many at the start are sure to have no gaps.
func (l deviceList) part(ctx context.Context, part byte, q DeviceQuery, after string, limit int) (found []Device, err error) {
	filter := func(name string) *stmt.Filter {
		f := l.store.filter("", Page{})
		if after != "" {
			f.Add("client_id > %s", after)
		}
		if q.Group != "" {
			f.Add("group_name = %s", q.Group)
		}
		if q.Ungrouped {
			f.Add("group_name IS NULL")
		}
		if q.Search != "" {
			f.Contains("client_id", name, q.Search)
		}
		return f
	}
	// These come first, so that a device which connects in between is not missed.
	if part == amongProblems && !q.UnlistedOnly && q.Gateway == "" && (q.State == "" || q.State == NeverSeen) {
		found, err = l.neverSeen(ctx, filter("name"), limit)
	}
	if err != nil || q.State == NeverSeen || q.Gateway != "" && !l.migrated {
		return found, err
	}

	f := filter(l.listed("name"))
	if q.State != "" {
		f.Add(l.state+" = %s", q.State)
	}
	if q.Gateway != "" {
		f.Add("client_id IN (SELECT client_id FROM device_states WHERE gateway = %s)", q.Gateway)
	}
	if q.UnlistedOnly && l.hasInventory {
		f.Add("NOT EXISTS " + listed("1", "d"))
	}
	if part == amongProblems {
		f.Add(l.problem())
	} else {
		f.Add("NOT " + l.problem())
	}
	seen, err := l.seen(ctx, f, limit)
	if len(found) == 0 {
		return seen, err
	}
	found = append(seen, found...)
	slices.SortStableFunc(found, func(a, b Device) int { return strings.Compare(a.ClientID, b.ClientID) })
	return slices.CompactFunc(found, func(a, b Device) bool { return a.ClientID == b.ClientID }), err
}

// Devices returns a page of the devices that match q: first the problems and
// then the rest, each by client id. A device whose broker is not running is
// neither connected nor flagged.
func (s *Store) Devices(ctx context.Context, q DeviceQuery) (page DevicePage, err error) {
	defer s.Source().Explain(&err, "devices")
	cursor, err := base64.RawURLEncoding.DecodeString(q.Cursor)
	if err != nil || len(cursor) > 0 && cursor[0] != amongProblems && cursor[0] != amongTheRest {
		return page, fmt.Errorf("%w: the cursor is not one that a page gave", ErrBadQuery)
	}
	if !searchable(q.Search) {
		return page, fmt.Errorf("%w: a search has at most %d bytes of UTF-8, and no NUL", ErrBadQuery, maxSearch)
	}
	if q.State != "" && !slices.Contains(States(), q.State) {
		return page, fmt.Errorf("%w: state %s is not one of %v", ErrBadQuery, wording.Quote(string(q.State)), States())
	}
	if err := s.CheckGroup(ctx, q.Group); err != nil {
		return page, err
	}
	list, err := s.deviceList(ctx)
	if err != nil {
		return page, err
	}
	var limit int
	if q.Limit > 0 {
		limit = q.Limit + 1 // to see whether there is a next page
	}
	var last string // the cursor after the devices so far
	for _, part := range []byte{amongProblems, amongTheRest} {
		if part == amongTheRest && q.ProblemsOnly || len(cursor) > 0 && cursor[0] > part {
			continue
		}
		var after string
		if len(cursor) > 0 && cursor[0] == part {
			after = string(cursor[1:])
		}
		found, err := list.part(ctx, part, q, after, limit)
		if err != nil {
			return DevicePage{}, err
		}
		for _, d := range found {
			if q.Limit > 0 && len(page.Devices) == q.Limit {
				page.Next = base64.RawURLEncoding.EncodeToString([]byte(last))
				return page, nil
			}
			page.Devices, last = append(page.Devices, d), string(part)+d.ClientID
		}
	}
	return page, nil
}

// Device returns one device as [Store.Devices] would list it, or an error that
// wraps [ErrUnknownDevice].
func (s *Store) Device(ctx context.Context, clientID string) (_ Device, err error) {
	defer s.Source().Explain(&err, "a device")
	list, err := s.deviceList(ctx)
	if err != nil {
		return Device{}, err
	}
	f := s.filter("", Page{})
	f.Add("client_id = %s", clientID)
	found, err := list.neverSeen(ctx, f, 1)
	if err == nil && len(found) == 0 {
		found, err = list.seen(ctx, f, 1)
	}
	switch {
	case err != nil:
		return Device{}, err
	case len(found) == 0:
		return Device{}, &UnknownDeviceError{ClientID: clientID}
	}
	return found[0], nil
}

// An UnknownDeviceError is about a client id that the audit does not know. It
// wraps [ErrUnknownDevice], and its text has no control characters.
type UnknownDeviceError struct {
	ClientID string
	Near     []string // known ids and names that resemble it, nearest first; set by package analysis
}

func (e *UnknownDeviceError) Unwrap() error { return ErrUnknownDevice }

func (e *UnknownDeviceError) Error() string { return unknownText(e.ClientID, ErrUnknownDevice, e.Near) }
