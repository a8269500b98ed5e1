package plugin

import (
	"context"
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/lease"
	"github.com/keepwatch/keepwatch/storage"
)

// ErrNotConnected is returned for a client id that has no open session.
var ErrNotConnected = lease.ErrNotConnected

// Sessions returns the open sessions, oldest first.
func (h *Hook) Sessions() []storage.Session { return h.leases.Sessions() }

// Session returns the open session of a client, or [ErrNotConnected]. Here and below,
// the user name of a device that is known by that will do for the client id. Session
// then gives the connection that stands for the device, and the others act on them all.
func (h *Hook) Session(clientID string) (storage.Session, error) {
	found, err := h.leases.Session(clientID)
	return found, aboutClient(clientID, err)
}

// Kick ends a client's session and has its will published. An MQTT 5 client is
// told that this was an administrative action. Kick does not wait for the
// connection to close, so any hook or callback may call it.
func (h *Hook) Kick(clientID string) error { return h.As(program).Kick(clientID) }

// KickAnywhere is [Hook.Kick] for a client on any broker of a shared store. It asks
// the database where the client is, and the other broker acts within a second.
func (h *Hook) KickAnywhere(ctx context.Context, clientID string) error {
	return h.As(program).KickAnywhere(ctx, clientID)
}

// SetTimeout changes the silence that ends a client's present session, or makes
// it [Unlimited]. The new timeout counts from when the client was last heard,
// and the client is not told. Under [Options.ObserveOnly] it is only observed.
func (h *Hook) SetTimeout(clientID string, timeout time.Duration) error {
	return h.As(program).SetTimeout(clientID, timeout)
}

// Keepalive holds the fields of [Options] that [Hook.SetKeepalive] replaces.
type Keepalive struct {
	Multiplier  float64
	Min, Max    time.Duration
	StrictMax   bool
	ObserveOnly bool
}

// SetKeepalive replaces the options that say how long a device may be silent. A looser
// limit reaches open sessions at once, and a tighter one waits for their next connect,
// so that no live device is dropped. [Options.Policy] is asked again about each open
// session, and a timeout from [Hook.SetTimeout] stands. If k is bad, nothing changes.
func (h *Hook) SetKeepalive(k Keepalive) error {
	opts := Options{
		Multiplier: k.Multiplier, MinKeepalive: k.Min, MaxKeepalive: k.Max, StrictMaxKeepalive: k.StrictMax,
		ObserveOnly: k.ObserveOnly, Policy: h.opts.Policy, WriteTimeout: h.opts.WriteTimeout,
	}
	if err := opts.Validate(); err != nil {
		return err
	}
	h.settingTerms.Lock()
	defer h.settingTerms.Unlock()
	if h.devices != nil {
		h.devices.SetObserveOnly(k.ObserveOnly)
	}
	h.leases.SetTerms(opts.terms())
	return nil
}

// aboutClient names the client in an error, if there is one.
func aboutClient(clientID string, err error) error {
	if err != nil {
		return fmt.Errorf("client %q: %w", clientID, err)
	}
	return nil
}
