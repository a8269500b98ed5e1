// Package suggest finds the names that someone who mistyped one may have meant.
package suggest

import (
	"cmp"
	"iter"
	"slices"
	"strings"
)

const (
	maxSuggestions = 3
	maxEdits       = 2
	maxSize        = 256 // of a name worth comparing
)

// Near returns up to three of known that resemble or contain name, nearest first.
func Near(name string, known iter.Seq2[string, error]) (near []string, _ error) {
	type match struct {
		name  string
		edits int
	}
	if name == "" || len(name) > maxSize {
		return nil, nil
	}
	var best []match
	want := strings.ToLower(name)
	for other, err := range known {
		if err != nil {
			return nil, err
		}
		have, edits := strings.ToLower(other), min(maxEdits, len(want)/2)+1
		if !withinEdits(want, have, edits-1) && !strings.Contains(have, want) {
			continue
		}
		for edits > 0 && withinEdits(want, have, edits-1) {
			edits--
		}
		best = append(best, match{other, edits})
		slices.SortFunc(best, func(a, b match) int { return cmp.Or(a.edits-b.edits, cmp.Compare(a.name, b.name)) })
		best = slices.Compact(best)
		best = best[:min(len(best), maxSuggestions)]
	}
	for _, m := range best {
		near = append(near, m.name)
	}
	return near, nil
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
