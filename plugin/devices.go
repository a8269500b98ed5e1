package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/keepwatch/keepwatch/storage"
)

// Errors about devices.
var (
	ErrUnknownDevice = storage.ErrUnknownDevice
	ErrConnected     = errors.New("still connected")
)

// eachDevice calls f for every known device, holding h.mu for one at a time.
func (h *Hook) eachDevice(f func(*device)) {
	if h.presence == nil {
		return
	}
	h.mu.Lock()
	all := slices.Clone(h.presence.statuses)
	h.mu.Unlock()
	for _, st := range all {
		_ = h.withDevice(st.id, func(d *device) error { f(d); return nil })
	}
}

func (h *Hook) withDevice(clientID string, f func(*device) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	err := ErrUnknownDevice
	if h.presence != nil && h.presence.devices[clientID] != nil {
		err = f(h.presence.devices[clientID])
	}
	if err != nil {
		return fmt.Errorf("client %q: %w", clientID, err)
	}
	return nil
}

// current describes d, with a last-seen time that is up to date. It needs h.mu.
func (h *Hook) current(d *device) storage.Device {
	out := h.presence.describe(d)
	if s := h.sessions[out.ClientID].holder(); s != nil && s.device == d {
		out.LastSeenAt = s.describe().LastSeenAt
	}
	return out
}

// Devices returns the known devices, in order of client id. The last-seen time of
// one on another broker is that of its last change.
func (h *Hook) Devices() []storage.Device {
	var all []storage.Device
	h.eachDevice(func(d *device) { all = append(all, h.current(d)) })
	slices.SortFunc(all, func(a, b storage.Device) int { return cmp.Compare(a.ClientID, b.ClientID) })
	return all
}

// Device returns a client's presence, or [ErrUnknownDevice].
func (h *Hook) Device(clientID string) (found storage.Device, err error) {
	err = h.withDevice(clientID, func(d *device) error { found = h.current(d); return nil })
	return found, err
}

// Forget takes a device out of presence until it next connects. Its sessions and
// timeouts stay in the audit. A connected device gives [ErrConnected].
func (h *Hook) Forget(clientID string) error {
	return h.withDevice(clientID, func(d *device) error {
		if h.presence.held.release(d); h.presence.status(d).Value().state.Connected() {
			return ErrConnected
		}
		h.emit(h.presence.remove(d))
		return nil
	})
}
