package analysis

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// Why is the facts about one client's present state. [Why.Sentences] puts them
// in words.
type Why struct {
	Device storage.Device
	// InPresence is false for a client that presence ignores or has forgotten.
	// Device is then made from its latest session.
	InPresence bool

	Sessions         []storage.Session // the latest ten, newest first; none if all were pruned
	Timeout          *storage.Timeout  // the newest of the latest session, if it has any
	CorrelatedOutage *CorrelatedOutage // set if others went silent with it
	Tight            *TightGap         // set if its gaps run close to its limit
	Broker           storage.BrokerStatus
	Shared           bool      // the audit is, so it matters which broker has the device
	At               time.Time // when the question was asked

	// Lagging is for a caller that cannot ask the broker when a connected device
	// was last heard. The sentences then allow for the audit being behind.
	Lagging bool
}

// A CorrelatedOutage is the other devices that went silent together with one.
type CorrelatedOutage struct {
	Kind   IncidentKind // IncidentGroup or IncidentAddress
	Place  string       // the group or host
	Others int
	Spread time.Duration // between the first and the last of them all to go silent
}

// A TightGap is a pause between two packets that nearly cost a device its session.
type TightGap struct {
	Gap, Limit, Keepalive time.Duration
}

const (
	recentSessions = 10

	// tightShare of its limit makes a gap tight. A device that pings on time
	// uses two thirds of the usual limit.
	tightShare = 0.85
)

// Why explains the state of a client that is in presence or has sessions. Any
// other gives an [*storage.UnknownDeviceError].
func (a Audit) Why(ctx context.Context, clientID string) (w Why, err error) {
	defer a.source().Explain(&err, "a device's story")
	w.At, w.Shared = time.Now().UTC(), a.store.Shared()
	w.Device, w.InPresence, err = a.identify(ctx, clientID)
	if err != nil {
		return Why{}, err
	}
	w.Sessions, err = stmt.Collect(a.store.Sessions(ctx, storage.SessionQuery{ClientID: clientID, Page: storage.Page{Limit: recentSessions}}))
	if err != nil {
		return Why{}, err
	}
	w.Broker, err = a.store.Broker(ctx)
	if err != nil {
		return Why{}, err
	}
	for t, err := range a.store.Timeouts(ctx, storage.TimeoutQuery{ClientID: clientID, Page: storage.Page{Limit: 1}}) {
		if err != nil {
			return Why{}, err
		}
		if t.SessionID == w.Device.SessionID {
			w.Timeout = &t
		}
	}
	w.Tight = tightGap(w.Sessions)
	w.CorrelatedOutage, err = a.correlatedOutage(ctx, w)
	return w, err
}

// identify returns a client as presence has it, or else as its latest session does.
func (a Audit) identify(ctx context.Context, clientID string) (d storage.Device, inPresence bool, err error) {
	d, err = a.store.Device(ctx, clientID)
	if !errors.Is(err, storage.ErrUnknownDevice) || clientID == "" { // which would match every session
		return d, err == nil, err
	}
	for latest, err := range a.store.Sessions(ctx, storage.SessionQuery{ClientID: clientID, Page: storage.Page{Limit: 1}}) {
		return deviceOf(latest), false, err
	}
	return d, false, a.unknown(ctx, clientID)
}

func deviceOf(s storage.Session) storage.Device {
	d := storage.Device{
		ClientID: s.ClientID, Group: s.Group, State: storage.Online, Since: s.ConnectedAt,
		SessionID: s.ID, Node: s.Node, Username: s.Username, RemoteAddr: s.RemoteAddr, LastSeenAt: s.LastSeenAt,
	}
	if s.EndReason != "" {
		d.State, d.Reason, d.Since = storage.Offline, s.EndReason, s.EndedAt
	}
	return d
}

// tightGap looks at the sessions that had the present limit, so that the
// warning ends once the keepalive is put right.
func tightGap(sessions []storage.Session) (worst *TightGap) {
	for _, s := range sessions {
		tight := s.Timeout > 0 && s.Timeout == sessions[0].Timeout && float64(s.LongestGap) >= tightShare*float64(s.Timeout)
		if tight && (worst == nil || s.LongestGap > worst.Gap) {
			worst = &TightGap{s.LongestGap, s.Timeout, s.Keepalive}
		}
	}
	return worst
}

// correlatedOutage finds the group that Incidents puts the device's present silence in.
func (a Audit) correlatedOutage(ctx context.Context, w Why) (*CorrelatedOutage, error) {
	d, noticed := w.Device, w.Device.Since
	silent := w.unheard() || !d.State.Connected() && (d.Reason == storage.EndTimeout || d.Reason == storage.EndConnectionLost)
	if !silent {
		return nil, nil
	}
	if w.pastLimit() {
		noticed = w.Timeout.TimedOutAt
	}
	p := placeOf(w.session().Group, d.RemoteAddr)
	p.sleepers = d.State == storage.Overdue
	silences, err := a.silences(ctx, interval{noticed.UnixMilli() - horizon, noticed.UnixMilli() + horizon}, &p)
	for _, group := range slices.Backward(together(silences, 2)) {
		if slices.ContainsFunc(group, func(x silence) bool { return x.session == d.SessionID }) {
			var inc Incident
			inc.count(group)
			if inc.Devices > 1 {
				return &CorrelatedOutage{p.kind, p.name, inc.Devices - 1, onset(group).length()}, nil
			}
		}
	}
	return nil, err
}

// session returns the device's latest, which is zero if it was pruned.
func (w Why) session() storage.Session {
	if len(w.Sessions) > 0 && w.Sessions[0].ID == w.Device.SessionID {
		return w.Sessions[0]
	}
	return storage.Session{}
}

// unheard reports whether the device is past its limit, but was left connected.
func (w Why) unheard() bool { return w.Device.State.Connected() && w.pastLimit() }

// pastLimit reports whether the device has been silent since a keepalive timeout.
func (w Why) pastLimit() bool {
	t := w.Timeout
	return t != nil && t.Kind == storage.KindKeepalive && w.Device.LastSeenAt.Before(t.TimedOutAt)
}
