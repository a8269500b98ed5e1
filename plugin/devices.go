package plugin

import (
	"github.com/keepwatch/keepwatch/plugin/internal/feed"
	"github.com/keepwatch/keepwatch/plugin/internal/presence"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/storage"
)

// PresenceTopic, "$keepwatch/devices/", is followed in a device's topic by its client
// id, with % / + # and control characters percent-encoded.
const PresenceTopic = feed.Topic

// Errors about devices.
var (
	ErrUnknownDevice = storage.ErrUnknownDevice
	ErrConnected     = presence.ErrConnected
	ErrListed        = presence.ErrListed // it is in the inventory
)

// Devices returns the known devices, in order of client id. The last-seen time of
// one on another broker is that of its last change.
func (h *Hook) Devices() []storage.Device {
	if h.devices == nil {
		return nil
	}
	return h.devices.Devices()
}

// Device returns a client's presence, or [ErrUnknownDevice].
func (h *Hook) Device(clientID string) (storage.Device, error) {
	if h.devices == nil {
		return storage.Device{}, aboutClient(clientID, ErrUnknownDevice)
	}
	found, err := h.devices.Device(clientID)
	return found, aboutClient(clientID, err)
}

// Forget takes a device out of presence until it next connects. Its sessions and
// timeouts stay in the audit. A connected device gives [ErrConnected], and
// one in the inventory [ErrListed].
func (h *Hook) Forget(clientID string) error { return h.As(program).Forget(clientID) }

func (h *Hook) isDevice(clientID string) bool {
	if h.devices == nil {
		return false
	}
	_, err := h.devices.Device(clientID)
	return err == nil
}

// SetRules replaces [Options.Rules], also for the devices that are connected or
// asleep. If any rule is bad, nothing changes.
//
// Call it after the ACL has changed, too: subscribers that were denied some
// presence are then offered it again.
func (h *Hook) SetRules(list []Rule) error {
	err := rules.Validate(list, h.devices != nil)
	if err != nil {
		return err
	}
	h.roster.SetRules(list)
	h.offerPresenceAgain()
	return nil
}
