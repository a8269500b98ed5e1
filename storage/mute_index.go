package storage

import "slices"

// A MuteIndex says which of some mutes cover a device, whatever their times. It does
// not change, and so is safe for concurrent use. Callers must not modify its results.
type MuteIndex struct {
	all            []Mute
	groups         map[string][]Mute // each followed by all
	devices        map[string][]Mute
	gateways       map[string][]Mute
	longestGateway int // bounds the work for an id that is full of slashes
}

// IndexMutes returns the index of mutes.
func IndexMutes(mutes []Mute) *MuteIndex {
	x := &MuteIndex{groups: map[string][]Mute{}, devices: map[string][]Mute{}, gateways: map[string][]Mute{}}
	for _, m := range mutes {
		switch {
		case m.All:
			x.all = append(x.all, m)
		case m.Group != "":
			x.groups[m.Group] = append(x.groups[m.Group], m)
		default:
			x.devices[m.ClientID] = append(x.devices[m.ClientID], m)
		}
		if m.Children {
			x.gateways[m.ClientID] = append(x.gateways[m.ClientID], m)
			x.longestGateway = max(x.longestGateway, len(m.ClientID))
		}
	}
	for group, own := range x.groups {
		x.groups[group] = append(own, x.all...)
	}
	return x
}

// OfDevice returns a device's own mutes, and those of its gateway.
func (x *MuteIndex) OfDevice(clientID string) []Mute {
	found := x.devices[clientID]
	for i := range min(len(clientID), x.longestGateway+1) {
		if clientID[i] == '/' {
			found = append(slices.Clip(found), x.gateways[clientID[:i]]...)
		}
	}
	return found
}

// OfGroup returns a group's own mutes, and those of everything.
func (x *MuteIndex) OfGroup(group string) []Mute {
	if found, ok := x.groups[group]; ok {
		return found
	}
	return x.all
}

// Covering returns all the mutes that cover a device in a group.
func (x *MuteIndex) Covering(clientID, group string) []Mute {
	return slices.Concat(x.OfDevice(clientID), x.OfGroup(group))
}
