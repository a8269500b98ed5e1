package analysis

import (
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/internal/wording"
)

// Summary says in a sentence or two what happened. Its text is as harmless as
// that of [Why.Sentences], and names no time of day.
func (inc Incident) Summary() string {
	text := inc.cause()
	nowhereToGo := inc.ResumedAt.IsZero() && inc.Place == "" && inc.Kind != IncidentAddress
	if inc.Devices > 0 && !nowhereToGo {
		text += fmt.Sprintf("; %d came back", inc.Returned)
		if inc.Forgotten > 0 {
			text += ", and " + wording.Count(inc.Forgotten, "device") + " left the fleet"
		}
	}
	if inc.ClosedBy != "" {
		text += ". It was closed by " + wording.Quote(inc.ClosedBy)
	}
	return text + "."
}

func (inc Incident) cause() string {
	devices, place := wording.Count(inc.Devices, "device"), wording.Quote(inc.Place)
	spread, lasted := wording.Duration(max(inc.Spread, time.Second)), wording.Duration(inc.ResumedAt.Sub(inc.At))
	broker, audit, down := "The broker", "The audit", inc.ResumedAt.IsZero()
	if inc.Place != "" {
		broker, audit = "Broker "+place, "The audit of broker "+place
	}
	switch {
	case inc.Kind == IncidentGroup:
		return fmt.Sprintf("%s in %s went silent within %s", devices, place, spread)
	case inc.Kind == IncidentAddress:
		return fmt.Sprintf("%s at %s went silent within %s", devices, place, spread)
	case inc.Kind == IncidentStall && down:
		return fmt.Sprintf("%s stalled, and %s went silent", broker, devices)
	case inc.Kind == IncidentStall:
		return fmt.Sprintf("%s stalled for %s, and %s went silent", broker, lasted, devices)
	case inc.Kind == IncidentRestart:
		return fmt.Sprintf("%s was stopped for %s, with %s connected", broker, lasted, devices)
	case inc.Kind == IncidentStop:
		return fmt.Sprintf("%s was stopped with %s connected, and is not running", broker, devices)
	case inc.Kind == IncidentRestore && down:
		return fmt.Sprintf("%s is a backup, taken with %s connected, and has nothing later", audit, devices)
	case inc.Kind == IncidentRestore:
		return fmt.Sprintf("%s was restored from a backup, taken with %s connected, and lacks the %s after that", audit, devices, lasted)
	case down:
		return fmt.Sprintf("%s crashed with %s connected, and is not running", broker, devices)
	}
	return fmt.Sprintf("%s crashed and was down for %s, with %s connected", broker, lasted, devices)
}
