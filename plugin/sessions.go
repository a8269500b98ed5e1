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

// Session returns the open session of a client, or [ErrNotConnected].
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

// aboutClient names the client in an error, if there is one.
func aboutClient(clientID string, err error) error {
	if err != nil {
		return fmt.Errorf("client %q: %w", clientID, err)
	}
	return nil
}
