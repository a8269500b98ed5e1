package storage

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// An UnknownDeviceError is about a client id that the audit does not know. It
// wraps [ErrUnknownDevice], and its text is as harmless as that of [Why].
type UnknownDeviceError struct {
	ClientID string
	Near     []string // known ids that resemble it, nearest first; set by Why and Uptime
}

func (e *UnknownDeviceError) Unwrap() error { return ErrUnknownDevice }

func (e *UnknownDeviceError) Error() string {
	text := quote(e.ClientID) + " is " + ErrUnknownDevice.Error()
	if len(e.Near) > 0 {
		text += "; did you mean " + quoteAll(e.Near, " or ") + "?"
	}
	return text
}

const (
	maxNear     = 3
	maxEdits    = 2
	maxNearSize = 256 // of an id worth comparing
)

// unknown returns the error for a client id that the audit does not know.
func (s *Store) unknown(ctx context.Context, clientID string) error {
	type match struct {
		id    string
		edits int
	}
	var best []match
	want := strings.ToLower(clientID)
	for id, err := range s.knownIDs(ctx) {
		if err != nil {
			return err
		}
		if want == "" || len(want) > maxNearSize {
			break
		}
		have, edits := strings.ToLower(id), 0
		for edits <= maxEdits && !withinEdits(want, have, edits) {
			edits++
		}
		if edits <= min(maxEdits, len(want)/2) || strings.Contains(have, want) {
			best = append(best, match{id, edits})
			slices.SortFunc(best, func(a, b match) int { return cmp.Or(a.edits-b.edits, cmp.Compare(a.id, b.id)) })
			best = best[:min(len(best), maxNear)]
		}
	}
	e := &UnknownDeviceError{ClientID: clientID}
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
