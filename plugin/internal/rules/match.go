package rules

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/keepwatch/keepwatch/plugin/internal/glob"
)

// This file finds the rules that match a client, at a cost that hardly depends on
// how many there are.

// A Client is what rules match on.
type Client struct {
	ID, Username string
	RemoteAddr   string // with or without a port; anything else is in no subnet
}

func (c Client) addr() netip.Addr {
	withPort, err := netip.ParseAddrPort(c.RemoteAddr)
	addr := withPort.Addr()
	if err != nil {
		addr, _ = netip.ParseAddr(c.RemoteAddr)
	}
	return addr.Unmap().WithZone("")
}

// unescape takes the backslashes off a pattern's wildcards of other languages.
var unescape = strings.NewReplacer(`\#`, "#", `\+`, "+", `\?`, "?", `\^`, "^").Replace

// Matcher returns a function that reports whether a rule's pattern matches a name.
func Matcher(pattern string) func(name string) bool {
	pattern = unescape(pattern)
	return func(name string) bool { return glob.Match(pattern, name) }
}

// normalized returns the rule as it is matched.
func (r Rule) normalized() Rule {
	r.ClientID, r.Username = unescape(r.ClientID), unescape(r.Username)
	if addr := r.Address.Addr(); addr.Is4In6() {
		r.Address = netip.PrefixFrom(addr.Unmap(), r.Address.Bits()-96)
	}
	return r
}

func (r *Rule) matches(id, username string, addr netip.Addr) bool {
	return (r.ClientID == "" || glob.Match(r.ClientID, id)) &&
		(r.Username == "" || username != "" && glob.Match(r.Username, username)) &&
		(!r.Address.IsValid() || r.Address.Contains(addr))
}

// isSpecific reports whether a pattern is more than a catch-all.
func isSpecific(pattern string) bool { return strings.Trim(pattern, "*") != "" }

// An index files each rule under one of the things that it matches on.
type index struct {
	rules        []Rule // normalized
	byID, byUser *glob.Index
	bySubnet     map[netip.Prefix][]int
	subnetSizes  []int // in bits
	needsAddr    bool
}

func newIndex(rules []Rule) *index {
	x := &index{bySubnet: map[netip.Prefix][]int{}}
	ids, users := make([]string, len(rules)), make([]string, len(rules))
	uses := map[string]int{}
	for _, r := range rules {
		uses[r.ClientID]++
	}
	for i, r := range rules {
		hasRareID := r.ClientID != "" && uses[r.ClientID] == 1
		r = r.normalized()
		x.rules, x.needsAddr = append(x.rules, r), x.needsAddr || r.Address.IsValid()
		switch {
		case hasRareID:
			ids[i] = r.ClientID
		case r.Address.IsValid() && !isSpecific(r.Username):
			x.bySubnet[r.Address] = append(x.bySubnet[r.Address], i)
			x.subnetSizes = append(x.subnetSizes, r.Address.Bits())
		case r.Username != "":
			users[i] = r.Username
		default:
			ids[i] = r.ClientID
		}
	}
	slices.Sort(x.subnetSizes)
	x.byID, x.byUser, x.subnetSizes = glob.NewIndex(ids), glob.NewIndex(users), slices.Compact(x.subnetSizes)
	return x
}

// usualMatches is the room that callers of matching give it on their stacks.
const usualMatches = 8

// matching returns the positions of the rules that match c, in order. It puts them in
// room, which must be empty, if they fit.
func (x *index) matching(room []int, c Client) []int {
	var addr netip.Addr
	if x.needsAddr {
		addr = c.addr()
	}
	return x.find(room, c.ID, c.Username, addr)
}

func (x *index) find(found []int, id, username string, addr netip.Addr) []int {
	for i := range x.byID.Candidates(id) {
		found = append(found, i)
	}
	for i := range x.byUser.Candidates(username) {
		found = append(found, i)
	}
	for _, bits := range x.subnetSizes {
		subnet, _ := addr.Prefix(bits) // which is zero if addr is of the other family
		found = append(found, x.bySubnet[subnet]...)
	}
	slices.Sort(found)
	return slices.DeleteFunc(slices.Compact(found), func(i int) bool { return !x.rules[i].matches(id, username, addr) })
}

// covering returns the positions of the other rules that match every client that
// rule i does, in order. A pattern covers another if it matches it as text, since
// only a star matches a star.
func (x *index) covering(i int) []int {
	r := &x.rules[i]
	id := r.ClientID
	if id == "" {
		id = "*"
	}
	return slices.DeleteFunc(x.find(nil, id, r.Username, r.Address.Addr()), func(other int) bool {
		return other == i || x.rules[other].Address.Bits() > r.Address.Bits()
	})
}
