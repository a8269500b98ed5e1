// Package wording puts counts, durations and other people's text into sentences.
package wording

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Count gives n of a noun, as in "1 device" or "2 devices".
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.FormatInt(int64(n), 10) + " " + noun
}

// Duration gives d to a tenth of the unit that suits it, as in "90 s" or "3.5 days".
func Duration(d time.Duration) string {
	unit, name := time.Second, "s"
	switch {
	case d >= 48*time.Hour:
		unit, name = 24*time.Hour, "days"
	case d >= 2*time.Hour:
		unit, name = time.Hour, "h"
	case d >= 10*time.Minute:
		unit, name = time.Minute, "min"
	case 0 < d && d < time.Second:
		unit, name = time.Millisecond, "ms"
	}
	return fmt.Sprintf("%g %s", math.Round(10*float64(d)/float64(unit))/10, name)
}

// Quote makes other people's text harmless, and shows where it ends.
func Quote(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:/@[]"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return strconv.Quote(text)
}

// Device quotes a client id, followed by the device's name if it has one.
func Device(clientID, name string) string {
	if name == "" {
		return Quote(clientID)
	}
	return Quote(clientID) + " (" + Quote(name) + ")"
}

// QuoteAll quotes each of texts, and joins them.
func QuoteAll(texts []string, separator string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = Quote(text)
	}
	return strings.Join(quoted, separator)
}

// List joins words with commas.
func List[S ~string](words []S) string {
	all := make([]string, len(words))
	for i, w := range words {
		all[i] = string(w)
	}
	return strings.Join(all, ", ")
}

// Choose returns the choice that is s, or an error that lists them all.
func Choose[S ~string](s string, choices []S) (S, error) {
	if !slices.Contains(choices, S(s)) {
		return "", errors.New("want one of " + List(choices))
	}
	return S(s), nil
}
