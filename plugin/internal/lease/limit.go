package lease

import "time"

// This file bounds the number of known devices. At the limit a new client is served,
// audited and timed out like any other, but is no device. None that is known makes
// way for it, since the one that has been gone longest may be the one that matters.

const logLimitEvery = time.Minute

// admit decides whether the session's device is within the limit. Once it is, it stays so.
func (l *Lease) admit() {
	t, id := l.table, l.client.deviceID()
	devices, wasOver := t.config.Devices, l.overLimit
	l.overLimit = false
	if devices == nil || t.config.MaxDevices == 0 || devices.LenLocked() < t.config.MaxDevices ||
		!l.isDevice() || devices.StatusLocked(id) != nil || l.book.Inventory().Has(id) {
		return
	}
	l.overLimit = true
	if wasOver {
		return
	}
	t.overLimit.Add(1)
	skipped, allowed := t.logged.Allow("limit", logLimitEvery)
	if allowed {
		go t.line.Log.Warn("too many devices are known, so a new one is left out of presence; forget some, or raise the limit",
			"client", id, "limit", t.config.MaxDevices, "others", skipped)
	}
}

// OverLimit returns how many sessions the limit has left out of presence.
func (t *Table) OverLimit() int64 { return t.overLimit.Load() }
