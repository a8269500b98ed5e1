package config

import "github.com/keepwatch/keepwatch/plugin/inventory"

// LoadInventory reads the inventory. It returns nil if none is set.
func (c *Config) LoadInventory() (*inventory.Inventory, error) {
	if c.Inventory == "" {
		return nil, nil
	}
	inv, err := inventory.Load(string(c.Inventory))
	return inv, c.Blame("inventory", err)
}
