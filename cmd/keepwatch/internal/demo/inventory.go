package demo

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keepwatch/keepwatch/internal/simdevice"
	"github.com/keepwatch/keepwatch/plugin/inventory"
)

// fleetInventory lists the fleet, and a freezer that never connects. It leaves out a
// few devices, as if nobody had written them down.
func fleetInventory() (*inventory.Inventory, error) {
	devices := []inventory.Device{{
		ClientID: "depot/freezer-01", Name: "Cold store", Group: "depot",
		Labels: inventory.LabelsOf(map[string]string{"floor": "basement"}),
	}, {
		ClientID: simdevice.GatewayID, Name: "Canteen gateway",
	}, {
		ClientID: simdevice.GatewayID + "/freezer", Name: "Canteen freezer",
	}}
	for _, id := range simdevice.IDs() {
		if kind, number, numbered := strings.Cut(id, "-"); numbered {
			name := fmt.Sprint(strings.ToUpper(kind[:1]), strings.ReplaceAll(kind[1:], "/", " "), " ", strings.TrimLeft(number, "0"))
			devices = append(devices, inventory.Device{ClientID: id, Name: name})
		}
	}
	return inventory.New(slices.Values(devices))
}
