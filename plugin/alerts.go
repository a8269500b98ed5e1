package plugin

import "github.com/keepwatch/keepwatch/storage"

// Audit returns the hook's store, and the run that writes to it. Both are nil without a
// store. The hook stops the run.
func (h *Hook) Audit() (*storage.Store, *storage.Run) { return h.opts.Store, h.audit }
