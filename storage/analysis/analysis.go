// Package analysis answers people's questions about an audit: how much of the time
// devices were up, which incidents there were, and why a device is in its state.
// Each answer is computed here from the records, and only formatted elsewhere.
package analysis

import (
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// An Audit is a store that can be asked questions. It is safe for concurrent use.
type Audit struct{ store *storage.Store }

// Of returns the audit in store, which must stay open while it is used.
func Of(store *storage.Store) Audit { return Audit{store} }

func (a Audit) source() stmt.Source { return a.store.Source() }
