package plugin

import "github.com/keepwatch/keepwatch/storage"

// GroupCounts returns how many devices each group has in each state. Those in no group
// are under "". It does no I/O, and counts without holding up the broker.
func (h *Hook) GroupCounts() map[string]map[storage.State]int {
	if h.devices == nil {
		return nil
	}
	h.line.Lock()
	statuses := h.devices.SnapshotLocked()
	h.line.Unlock()

	groups := map[string]map[storage.State]int{}
	for _, st := range statuses {
		c := st.Condition()
		states := groups[c.Group]
		if states == nil {
			states = map[storage.State]int{}
			groups[c.Group] = states
		}
		states[c.State]++
	}
	return groups
}
