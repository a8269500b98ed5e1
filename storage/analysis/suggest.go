package analysis

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

const (
	maxSuggestions   = 3
	maxEdits         = 2
	maxSuggestedSize = 256 // of an id worth comparing
)

// candidates are the devices in presence, and the clients of recent sessions.
const candidates = `
	SELECT client_id FROM device_states
	UNION ALL SELECT client_id FROM (SELECT client_id FROM session_leases ORDER BY id DESC LIMIT 2000) AS recent`

// unknown returns the error for a client id that the audit does not know.
func (a Audit) unknown(ctx context.Context, clientID string) error {
	type match struct {
		id    string
		edits int
	}
	e := &storage.UnknownDeviceError{ClientID: clientID}
	if clientID == "" || len(clientID) > maxSuggestedSize {
		return e
	}
	var best []match
	want := strings.ToLower(clientID)
	for id, err := range stmt.Select(ctx, a.source(), stmt.ScanOne[string], candidates) {
		if err != nil {
			return err
		}
		have, edits := strings.ToLower(id), min(maxEdits, len(want)/2)+1
		if !withinEdits(want, have, edits-1) && !strings.Contains(have, want) {
			continue
		}
		for edits > 0 && withinEdits(want, have, edits-1) {
			edits--
		}
		best = append(best, match{id, edits})
		slices.SortFunc(best, func(a, b match) int { return cmp.Or(a.edits-b.edits, cmp.Compare(a.id, b.id)) })
		best = limited(slices.Compact(best), maxSuggestions)
	}
	for _, m := range best {
		e.Near = append(e.Near, m.id)
	}
	return e
}

// withinEdits reports whether n insertions, deletions, replacements or swaps of
// neighbouring bytes can turn a into b.
func withinEdits(a, b string, n int) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	switch {
	case a == "" || b == "":
		return len(a)+len(b) <= n
	case n == 0:
		return false
	case len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0] && withinEdits(a[2:], b[2:], n-1):
		return true
	}
	return withinEdits(a[1:], b[1:], n-1) || withinEdits(a[1:], b, n-1) || withinEdits(a, b[1:], n-1)
}
