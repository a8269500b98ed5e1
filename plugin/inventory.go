package plugin

import (
	"errors"

	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/inventory"
)

var errInventoryNeedsPresence = errors.New("an inventory needs presence, which is off")

// Inventory returns the inventory that is in force, which may be another broker's, or nil.
func (h *Hook) Inventory() *inventory.Inventory { return h.roster.Book().Inventory() }

// SetInventory replaces [Options.Inventory]; nil withdraws it. When it returns, presence
// has the new names, groups and devices. The audit follows in the background, and with
// it the other brokers that share the store.
func (h *Hook) SetInventory(inv *inventory.Inventory) error {
	if inv != nil && h.devices == nil {
		return errInventoryNeedsPresence
	}
	h.roster.SetInventory(inv)
	return nil
}

// Reload is [Hook.SetRules] and [Hook.SetInventory] as one change, so a device whose
// group moves from the one to the other is never without it.
func (h *Hook) Reload(list []Rule, inv *inventory.Inventory) error {
	if inv != nil && h.devices == nil {
		return errInventoryNeedsPresence
	}
	if err := rules.Validate(list, h.devices != nil); err != nil {
		return err
	}
	h.roster.Set(list, inv)
	h.offerPresenceAgain()
	return nil
}

func (h *Hook) offerPresenceAgain() {
	if h.feeds != nil {
		h.feeds.OfferAgain()
	}
}
