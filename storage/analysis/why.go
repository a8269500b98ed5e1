package analysis

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// Why is the facts about one client's state. [Why.Sentences] puts them in words.
type Why struct {
	// Device has only a ClientID if the client was refused, and never let in.
	Device storage.Device
	// InPresence is false for a client that presence ignores or has forgotten.
	// Device is then made from its latest session.
	InPresence bool

	// Then is set by [Audit.WhyAt]. Device and Broker are always of the present, and
	// the other facts are then of that moment.
	Then *Moment

	Sessions         []storage.Session // the latest ten, newest first; none if all were pruned
	Timeout          *storage.Timeout  // of the latest session, if one explains the state
	CorrelatedOutage *CorrelatedOutage // set if others went silent with it
	Advice           *Advice           // set if its keepalive is set wrongly

	// Refusals are those since its latest session began, added up by reason. One
	// without a ClientID came from the device's address, and may be another's.
	Refusals      []storage.Refusal
	Denials       []storage.Denial // of its latest session or day, added up by topic
	ProtocolError string           // what ended its latest session, if that is recorded
	Kick, Forget  *storage.Action  // that ended its latest session, or followed it

	Mutes []storage.Mute // that cover it, active or scheduled; newest first

	Broker storage.BrokerStatus
	Shared bool      // the audit is, so it matters which broker has the device
	At     time.Time // when the question was asked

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

const recentSessions = 10

// Why explains the state of a client that is in presence or the inventory, has sessions,
// or was refused. Any other gives an [*storage.UnknownDeviceError]. The client is given
// by its id or its name, as in [storage.Store.Resolve].
func (a Audit) Why(ctx context.Context, idOrName string) (w Why, err error) {
	defer a.source().Explain(&err, "a device's story")
	w, err = a.newWhy(ctx, idOrName)
	if err != nil {
		return Why{}, err
	}
	clientID := w.Device.ClientID
	w.Sessions, err = stmt.Collect(a.store.Sessions(ctx, storage.SessionQuery{ClientID: clientID, NoSpares: true, Page: storage.Page{Limit: recentSessions}}))
	if err != nil {
		return Why{}, err
	}
	w.Timeout, err = a.timeoutBehind(ctx, w.Device)
	if err != nil {
		return Why{}, err
	}
	w.Advice = diagnose(clientID, w.Device.Group, w.Sessions, w.Broker.AliveAt)
	if state := w.Device.State; state == storage.Offline || state == storage.Overdue {
		w.CorrelatedOutage, err = a.outageOf(ctx, w.Device.SessionID, w.At)
		if err != nil {
			return Why{}, err
		}
	}
	w.Mutes, err = a.store.MutesCovering(ctx, clientID, w.Device.Group, storage.MuteQuery{Since: w.At})
	if err != nil {
		return Why{}, err
	}
	return w, a.addBrokersPart(ctx, &w, time.Time{})
}

// newWhy finds the client, and the state of the broker.
func (a Audit) newWhy(ctx context.Context, idOrName string) (w Why, err error) {
	clientID, err := a.store.Resolve(ctx, idOrName)
	if err != nil {
		return Why{}, err
	}
	w.At, w.Shared = time.Now().UTC(), a.store.Shared()
	w.Device, w.InPresence, err = a.identify(ctx, clientID)
	if errors.Is(err, storage.ErrUnknownDevice) && clientID != "" {
		refused, refusalsErr := first(a.store.Refusals(ctx, storage.RefusalQuery{ClientID: clientID, Page: storage.Page{Limit: 1}}))
		if refused != nil || refusalsErr != nil {
			w.Device, err = storage.Device{ClientID: clientID}, refusalsErr
		}
	}
	if err != nil {
		return Why{}, err
	}
	w.Broker, err = a.store.Broker(ctx)
	return w, err
}

// OnlyRefused reports whether all that is known of the client is that it was refused.
func (w Why) OnlyRefused() bool { return w.Device.State == "" }

// first returns the first of seq, or nil if it is empty.
func first[T any](seq iter.Seq2[T, error]) (*T, error) {
	for v, err := range seq {
		if err != nil {
			return nil, err
		}
		return &v, nil
	}
	return nil, nil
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
	outline, err := a.lastPruned(ctx, clientID)
	if err != nil {
		return d, false, err
	}
	if outline == nil {
		return d, false, a.unknown(ctx, clientID)
	}
	return deviceOf(*outline), false, nil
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

// session returns the one that is explained, which is zero if it was pruned.
func (w Why) session() storage.Session {
	if len(w.Sessions) > 0 && (w.Then != nil || w.Sessions[0].ID == w.Device.SessionID) {
		return w.Sessions[0]
	}
	return storage.Session{}
}

// unheard reports whether the device is past its limit, but was left connected. Its
// session records a packet that follows a timeout. On PostgreSQL the device's own
// time is only inferred, so that cannot tell.
func (w Why) unheard() bool {
	t := w.Timeout
	return w.Device.State.Connected() && t != nil && t.Kind == storage.KindKeepalive && w.session().LastSeenAt.Before(t.TimedOutAt)
}
