package plugin

import (
	"sync/atomic"

	"github.com/keepwatch/keepwatch/keepalive"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/storage"
)

// Locks returns the lock manager, or nil unless [Options.Locks] is set. The hook
// closes it when it stops.
func (h *Hook) Locks() *lock.Manager { return h.locks }

// Health reports on the audit's writer. It is zero without a store.
func (h *Hook) Health() storage.Health {
	if h.audit == nil {
		return storage.Health{}
	}
	return h.audit.Health()
}

// Node returns the broker's name in the audit, or "" without a store.
func (h *Hook) Node() string {
	if h.audit == nil {
		return ""
	}
	return h.audit.Node()
}

// Stats are a hook's running figures.
type Stats struct {
	Sessions        int                   // open now
	Devices         map[storage.State]int // of all brokers that share the store; nil without presence
	OverLimit       int64                 // sessions that Presence.MaxDevices has left out of presence
	DroppedMessages int64                 // for subscribers whose queues were full
	MissedEvents    int64                 // by subscribers that fell too far behind
	Wheel           keepalive.Stats

	// UnwatchedChildMessages were about children that are past a limit, or whose name cannot be used.
	UnwatchedChildMessages int64
}

// Stats returns the hook's running figures.
func (h *Hook) Stats() Stats {
	info := h.opts.Server.Info
	stats := Stats{
		Sessions:        h.leases.Len(),
		OverLimit:       h.leases.OverLimit(),
		DroppedMessages: atomic.LoadInt64(&info.MessagesDropped) + atomic.LoadInt64(&info.InflightDropped),
		Wheel:           h.line.Wheel.Stats(),
	}
	if h.devices != nil {
		stats.Devices, stats.UnwatchedChildMessages = h.devices.Counts(), h.devices.UnwatchedMessages()
	}
	h.line.Lock()
	defer h.line.Unlock()
	stats.MissedEvents = h.line.Events.Missed()
	return stats
}
