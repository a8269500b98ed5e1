// Package topic holds MQTT's rules for topic filters, and the way in which
// keepwatch puts a name into a topic.
package topic

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// ValidFilter reports whether filter is one that MQTT allows.
func ValidFilter(filter string) bool {
	for rest, more := filter, true; more; {
		var level string
		level, rest, more = strings.Cut(rest, "/")
		if strings.ContainsAny(level, "+#") && level != "+" && (level != "#" || more) {
			return false
		}
	}
	return filter != "" && !strings.ContainsRune(filter, 0)
}

// SplitShared returns the group of a shared subscription, or "" for any other,
// and the filter that it matches topics with. ok reports whether MQTT allows it.
func SplitShared(subscription string) (group, filter string, ok bool) {
	rest, shared := strings.CutPrefix(subscription, "$share/")
	if !shared {
		return "", subscription, ValidFilter(subscription)
	}
	group, filter, _ = strings.Cut(rest, "/")
	return group, filter, group != "" && !HasWildcard(group) && ValidFilter(filter) // [MQTT-4.8.2-1] [MQTT-4.8.2-2]
}

// Reserved reports whether a topic is in keepwatch's own tree. What a client has left
// there is never restored, since the hook that guards it may have been off.
func Reserved(name string) bool { return strings.HasPrefix(name, "$keepwatch/") }

// HasWildcard reports whether s holds a + or a #.
func HasWildcard(s string) bool {
	return strings.IndexByte(s, '+') >= 0 || strings.IndexByte(s, '#') >= 0
}

// Levels returns the number of levels in a topic or a filter.
func Levels(s string) int { return strings.Count(s, "/") + 1 }

// Match reports whether a valid filter matches a topic. It does not allocate.
func Match(filter, topic string) bool {
	if strings.HasPrefix(topic, "$") && !strings.HasPrefix(filter, "$") {
		return false // [MQTT-4.7.2-1]
	}
	for {
		want, filterRest, filterGoesOn := strings.Cut(filter, "/")
		got, topicRest, topicGoesOn := strings.Cut(topic, "/")
		switch {
		case want == "#":
			return true
		case want != "+" && want != got:
			return false
		case !topicGoesOn:
			return !filterGoesOn || filterRest == "#"
		case !filterGoesOn:
			return false
		}
		filter, topic = filterRest, topicRest
	}
}

// Escape turns a name into one topic level, which url.PathUnescape turns back.
// It percent-encodes % / + #, and the control characters and non-characters for
// which a client may close its connection (MQTT 5, section 1.5.4).
func Escape(name string) string {
	if !strings.ContainsFunc(name, needsEscape) {
		return name
	}
	const hexDigits = "0123456789ABCDEF"
	level := make([]byte, 0, 128) // on the stack
	for _, r := range name {
		if !needsEscape(r) {
			level = utf8.AppendRune(level, r)
			continue
		}
		for _, b := range []byte(string(r)) {
			level = append(level, '%', hexDigits[b>>4], hexDigits[b&0xf])
		}
	}
	return string(level)
}

func needsEscape(r rune) bool {
	return r == '%' || r == '/' || r == '+' || r == '#' || unicode.IsControl(r) ||
		r > unicode.MaxLatin1 && unicode.Is(unicode.Noncharacter_Code_Point, r)
}
