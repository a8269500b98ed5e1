package storage

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// Errors of the queries about devices.
var (
	ErrUnknownDevice = errors.New("not a known device")
	ErrBadQuery      = errors.New("bad query") // the caller's mistake, such as a cursor that no page gave
)

// Problem reports whether the device needs a look: it is stale, overdue,
// flapping, fought over, or offline for any reason but its own DISCONNECT.
func (d Device) Problem() bool {
	return d.State == Stale || d.State == Overdue || d.State == Offline && d.Reason != EndDisconnect ||
		d.Flapping || d.RivalAddr != ""
}

// A DeviceQuery selects devices. A zero field matches all.
type DeviceQuery struct {
	ProblemsOnly bool // see [Device.Problem]
	State        State
	Group        string
	Search       string // a part of the client id, in either case of ASCII letters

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
		WHEN 'sleeping' THEN FALSE WHEN 'offline' THEN coalesce(reason, '') <> 'disconnect' ELSE TRUE END)`
}

// selectFrom selects deviceColumns.
func (v deviceView) selectFrom() string {
	return `SELECT client_id, group_name, ` + v.state + `, ` + v.reason + `, ` + v.since + `, seq, ` + v.flapping + `, ` + v.rival + `,
		session_id, node, username, remote_addr, last_seen_at, excused_ms, dry_ms FROM devices AS d`
}

const maxSearch = 1024

// A cursor is a client id after the letter of the part of the list it is in.
const (
	amongProblems = 'p'
	amongTheRest  = 'r'
)

// Devices returns a page of the devices that match q: first the problems and
// then the rest, each by client id. A device whose broker is not running is
// neither connected nor flagged.
func (s *Store) Devices(ctx context.Context, q DeviceQuery) (page DevicePage, err error) {
	defer s.Source().Explain(&err, "devices")
	cursor, err := base64.RawURLEncoding.DecodeString(q.Cursor)
	if err != nil || len(cursor) > 0 && cursor[0] != amongProblems && cursor[0] != amongTheRest {
		return page, fmt.Errorf("%w: the cursor is not one that a page gave", ErrBadQuery)
	}
	if len(q.Search) > maxSearch || strings.ContainsRune(q.Search, 0) { // at which LIKE stops reading
		return page, fmt.Errorf("%w: a search has at most %d bytes, and no NUL", ErrBadQuery, maxSearch)
	}
	if q.State != "" && !slices.Contains(States(), q.State) {
		return page, fmt.Errorf("%w: state %s is not one of %v", ErrBadQuery, wording.Quote(string(q.State)), States())
	}
	if err := s.CheckGroup(ctx, q.Group); err != nil {
		return page, err
	}
	view, err := s.deviceView(ctx)
	if err != nil {
		return page, err
	}
	var last string // the cursor after the devices so far
	for _, part := range []byte{amongProblems, amongTheRest} {
		if part == amongTheRest && q.ProblemsOnly || len(cursor) > 0 && cursor[0] > part {
			continue
		}
		f := s.filter("", Page{})
		var limit int
		if q.Limit > 0 {
			limit = q.Limit + 1 // to see whether there is a next page
		}
		if len(cursor) > 0 && cursor[0] == part {
			f.Add("client_id > %s", string(cursor[1:]))
		}
		if q.State != "" {
			f.Add(view.state+" = %s", q.State)
		}
		if q.Group != "" {
			f.Add("group_name = %s", q.Group)
		}
		if q.Search != "" {
			f.Contains("client_id", q.Search)
		}
		if part == amongProblems {
			f.Add(view.problem())
		} else {
			f.Add("NOT " + view.problem())
		}
		for d, err := range stmt.Select(ctx, s.db.Reader(), scanDevice, view.selectFrom()+f.Where()+" ORDER BY client_id"+stmt.Limit(limit), f.Args...) {
			if err != nil {
				return DevicePage{}, err
			}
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
	view, err := s.deviceView(ctx)
	if err != nil {
		return Device{}, err
	}
	for d, err := range stmt.Select(ctx, s.db.Reader(), scanDevice, view.selectFrom()+" WHERE client_id = $1", clientID) {
		return d, err
	}
	return Device{}, &UnknownDeviceError{ClientID: clientID}
}

// An UnknownDeviceError is about a client id that the audit does not know. It
// wraps [ErrUnknownDevice], and its text has no control characters.
type UnknownDeviceError struct {
	ClientID string
	Near     []string // known ids that resemble it, nearest first; set by package analysis
}

func (e *UnknownDeviceError) Unwrap() error { return ErrUnknownDevice }

func (e *UnknownDeviceError) Error() string { return unknownText(e.ClientID, ErrUnknownDevice, e.Near) }
