// Package wording puts counts and other people's text into sentences.
package wording

import (
	"strconv"
	"strings"
)

// Count gives n of a noun, as in "1 device" or "2 devices".
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.FormatInt(int64(n), 10) + " " + noun
}

// Quote makes other people's text harmless, and shows where it ends.
func Quote(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:/@[]"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return strconv.Quote(text)
}

// QuoteAll quotes each of texts, and joins them.
func QuoteAll(texts []string, separator string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = Quote(text)
	}
	return strings.Join(quoted, separator)
}
