package auth

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	mqtt "github.com/mochi-mqtt/server/v2"
)

type access byte

const (
	deny  access = 0
	read  access = 1
	write access = 2
)

var accessNames = map[string]access{"deny": deny, "read": read, "write": write, "readwrite": read | write}

// An acl is an ACL file. A check looks only at one user's rules and the
// patterns, so its cost does not depend on the number of users.
type acl struct {
	byUser   map[string][]rule // "" holds those of anonymous clients
	patterns []rule
}

type rule struct {
	access access
	filter filter
}

func loadACL(path string) (*acl, error) {
	a, user := &acl{byUser: make(map[string][]rule)}, ""
	return a, readLines("ACL file", path, func(line string) (err error) {
		keyword, rest := cutWord(line)
		switch {
		case hasControl(keyword) || hasControl(rest):
			err = errors.New("holds a tab or another control character: separate words with spaces")
		case keyword == "user" && rest != "":
			user = rest
		case keyword == "topic" && rest != "":
			a.byUser[user], err = addRule(a.byUser[user], rest, false)
		case keyword == "pattern" && rest != "":
			a.patterns, err = addRule(a.patterns, rest, true)
		default:
			err = errors.New(`want "user NAME", "topic [ACCESS] FILTER" or "pattern [ACCESS] FILTER"`)
		}
		return err
	})
}

func cutWord(s string) (word, rest string) {
	word, rest, _ = strings.Cut(s, " ")
	return word, strings.Trim(rest, blanks)
}

// addRule parses "[ACCESS] FILTER" into a list, which keeps its denials first.
func addRule(rules []rule, text string, isPattern bool) (_ []rule, err error) {
	r := rule{access: read | write}
	if word, rest := cutWord(text); rest != "" {
		var ok bool
		r.access, ok = accessNames[word]
		if !ok {
			return nil, errors.New("want read, write, readwrite or deny before the filter; one that holds spaces cannot do without")
		}
		text = rest
	}
	r.filter, err = parseFilter(text, isPattern)
	if err != nil {
		return nil, err
	}
	if r.access == deny {
		return slices.Insert(rules, 0, r), nil
	}
	return append(rules, r), nil
}

// allows reports whether a client has the wanted access to a topic.
func (a *acl) allows(user []byte, id, topic string, want access) bool {
	if topic == "" {
		return false
	}
	if allowed, decided := decide(a.byUser[string(user)], nil, "", topic, want); decided {
		return allowed
	}
	allowed, _ := decide(a.patterns, user, id, topic, want)
	return allowed && !hasWildcard(id) && bytes.IndexByte(user, '+') < 0 && bytes.IndexByte(user, '#') < 0
}

func decide(rules []rule, user []byte, id, topic string, want access) (allowed, decided bool) {
	for _, r := range rules {
		if r.access != deny && r.access&want == 0 {
			continue
		}
		// Wildcards do not reach $ topics [MQTT-4.7.2-1]. Nor does a grant that
		// begins with %c or %u, or the id "$SYS" would open that whole tree.
		if first := r.filter[0].kind; topic[0] == '$' && first != literal && (r.access != deny || first >= oneLevel) {
			continue
		}
		if !r.filter.matches(topic, user, id) {
			continue
		}
		if r.access == deny || !r.filter.spansLevels(user, id) {
			return r.access != deny, true
		}
	}
	return false, false
}

func (r *Rules) mayRead(cl *mqtt.Client, topic string) bool {
	return r.acl == nil || r.acl.allows(cl.Properties.Username, cl.ID, topic, read)
}

func (r *Rules) mayWrite(cl *mqtt.Client, topic string) bool {
	if topic == "" || hasWildcard(topic) {
		return false
	}
	if topic[0] == '$' && (!mqtt.IsValidFilter(topic, true) || strings.HasPrefix(topic, "$share")) {
		return false // $SYS is the broker's, and $share is no topic
	}
	return r.acl == nil || r.acl.allows(cl.Properties.Username, cl.ID, topic, write)
}
