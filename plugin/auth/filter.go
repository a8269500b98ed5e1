package auth

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/keepwatch/keepwatch/internal/topic"
)

// A filter is a topic filter cut into parts, so that it can be matched against
// a topic without first building the text that %c and %u stand for.
type filter []part

type part struct {
	kind partKind
	text string // of a literal
}

type partKind byte

const (
	literal    partKind = iota
	clientID            // %c
	userName            // %u
	oneLevel            // +; this and what follows are the wildcards
	subtree             // /#, which matches its parent too
	everything          // # alone
)

var (
	partKinds    = map[string]partKind{"%c": clientID, "%u": userName, "+": oneLevel, "/#": subtree, "#": everything}
	topicParts   = regexp.MustCompile(`\+|/?#`)
	patternParts = regexp.MustCompile(`\+|/?#|%[cu]`)
)

func parseFilter(text string, isPattern bool) (f filter, err error) {
	if !topic.ValidFilter(text) {
		return nil, errors.New("+ and # must each fill a level of the filter, and # must be last; a comment needs its own line")
	}
	special := topicParts
	if isPattern {
		special = patternParts
	}
	for text != "" {
		at := special.FindStringIndex(text)
		if at == nil {
			return append(f, part{literal, text}), nil
		}
		if at[0] > 0 {
			f = append(f, part{literal, text[:at[0]]})
		}
		f, text = append(f, part{kind: partKinds[text[at[0]:at[1]]]}), text[at[1]:]
	}
	return f, nil
}

func (f filter) matches(topic string, user []byte, id string) bool {
	for _, p := range f {
		ok := true
		switch p.kind {
		case literal:
			topic, ok = strings.CutPrefix(topic, p.text)
		case clientID:
			topic, ok = strings.CutPrefix(topic, id)
		case userName:
			ok = len(user) > 0 && len(topic) >= len(user) && topic[:len(user)] == string(user)
			if ok {
				topic = topic[len(user):]
			}
		case oneLevel:
			if end := strings.IndexByte(topic, '/'); end >= 0 {
				topic = topic[end:]
			} else {
				topic = ""
			}
		case subtree:
			return topic == "" || topic[0] == '/'
		case everything:
			return true
		}
		if !ok {
			return false
		}
	}
	return topic == ""
}

// spansLevels reports whether %c or %u would stand for more than one level. Under
// c/%c/#, the id b/c would then reach into the topics of b.
func (f filter) spansLevels(user []byte, id string) bool {
	return slices.ContainsFunc(f, func(p part) bool {
		return p.kind == clientID && strings.Contains(id, "/") || p.kind == userName && slices.Contains(user, '/')
	})
}

func hasWildcard(s string) bool {
	return strings.IndexByte(s, '+') >= 0 || strings.IndexByte(s, '#') >= 0
}
