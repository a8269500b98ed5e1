package event

import "github.com/keepwatch/keepwatch/storage"

// MutesChanged reports that a mute has begun or ended.
type MutesChanged struct{}

func (MutesChanged) record(*storage.Run) {} // the mute is in the audit already
