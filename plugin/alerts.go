package plugin

import "github.com/keepwatch/keepwatch/storage"

// This file is what package alert needs of a hook, besides its events and devices.

// Audit returns the hook's store, and the run that writes to it. Both are nil without a
// store. The hook stops the run.
func (h *Hook) Audit() (*storage.Store, *storage.Run) { return h.opts.Store, h.audit }

// Announce is for package alert. It offers an alert, as message, to MQTT subscribers. If it
// is new, it also goes to those that there are, and becomes an [AlertChanged].
func (h *Hook) Announce(a storage.Alert, message []byte, isNew bool) {
	h.line.Lock()
	defer h.line.Unlock()
	if !isNew {
		h.feeds.KeepAlertLocked(a.ID, message, !a.Resolved())
		return
	}
	h.feeds.PostAlertLocked(a.ID, message, !a.Resolved())
	h.line.Events.Notify(AlertChanged{Alert: a})
}
