package analysis

import (
	"github.com/keepwatch/keepwatch/internal/outage"
	"github.com/keepwatch/keepwatch/storage/internal/silences"
)

// Uptime and incidents agree on these.
const (
	jitter         = outage.Jitter
	silentTakeover = silences.SilentTakeover
)
