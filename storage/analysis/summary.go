package analysis

import (
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/internal/wording"
)

// Summary says in a sentence or two what happened. Its text is as harmless as
// that of [Why.Sentences], and names no time of day.
func (inc Incident) Summary() string {
	devices := wording.Count(inc.Devices, "device")
	broker := "The broker"
	if inc.Place != "" {
		broker = "Broker " + wording.Quote(inc.Place)
	}
	var text string
	switch lasted := wording.Duration(inc.EndedAt.Sub(inc.At)); {
	case inc.Kind == IncidentGroup:
		text = fmt.Sprintf("%s in %s went silent within %s", devices, wording.Quote(inc.Place), wording.Duration(max(inc.Spread, time.Second)))
	case inc.Kind == IncidentAddress:
		text = fmt.Sprintf("%s at %s went silent within %s", devices, wording.Quote(inc.Place), wording.Duration(max(inc.Spread, time.Second)))
	case inc.Kind == IncidentStall:
		text = fmt.Sprintf("%s stalled for %s, and %s went silent", broker, lasted, devices)
	case inc.Kind == IncidentRestart:
		text = fmt.Sprintf("%s was stopped for %s, with %s connected", broker, lasted, devices)
	case inc.Kind == IncidentStop:
		text = fmt.Sprintf("%s was stopped with %s connected, and is not running", broker, devices)
	case inc.EndedAt.IsZero():
		text = fmt.Sprintf("%s crashed with %s connected, and is not running", broker, devices)
	default:
		text = fmt.Sprintf("%s crashed and was down for %s, with %s connected", broker, lasted, devices)
	}
	nowhereToGo := inc.EndedAt.IsZero() && inc.Place == "" && inc.Kind != IncidentAddress
	if inc.Devices == 0 || nowhereToGo {
		return text + "."
	}
	return fmt.Sprintf("%s; %d came back.", text, inc.Returned)
}
