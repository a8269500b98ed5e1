package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/internal/topic"
)

// A ChildPolicy is what the rules say about one child of a gateway.
type ChildPolicy struct {
	Group  string
	Ignore bool
	Every  time.Duration // how often it publishes; 0 if it need not
	Limit  time.Duration // Every with its grace
}

// A Gateway is what the rules say about a client, as far as its children inherit it.
type Gateway struct {
	book   *Book
	client Client
	own    []int // the rules that match it
	policy Policy
}

// Gateway looks up a client once, for all its children.
func (b *Book) Gateway(c Client) Gateway { return Gateway{b, c, b.matching(nil, c), b.Lookup(c)} }

// Is reports whether g is the result of b.Gateway(c).
func (g *Gateway) Is(b *Book, c Client) bool { return g.book == b && g.client == c }

// Child returns the policy of a child that was found by a filter. The rules that match
// the child but not its gateway come first, wherever they stand. The rest is inherited.
// If the client is no gateway any more, the child is ignored.
func (g *Gateway) Child(id, filter string) (p ChildPolicy) {
	entry, _ := g.book.inventory.Lookup(id)
	p.Group = entry.Group
	child := g.client
	child.ID = id
	for _, i := range g.book.matching(make([]int, 0, usualMatches), child) {
		if r := &g.book.rules[i]; !slices.Contains(g.own, i) {
			p.Group, p.Ignore = cmp.Or(p.Group, r.Group), p.Ignore || r.Ignore
			p.Every, p.Limit = cmp.Or(p.Every, r.PublishEvery), cmp.Or(p.Limit, r.dataLimit())
		}
	}
	found := g.policy.Children.find(filter)
	p.Group, p.Every, p.Limit = cmp.Or(p.Group, g.policy.Group), cmp.Or(p.Every, found.Every), cmp.Or(p.Limit, found.Limit)
	p.Ignore = p.Ignore || g.policy.Ignore || g.policy.Children.IsEmpty()
	return p
}

// ChildName returns the levels of a topic from the first + of a filter to its last,
// if the filter matches. It does not allocate.
func ChildName(filter, name string) (child string, ok bool) {
	if !topic.Match(filter, name) {
		return "", false
	}
	first, last := strings.IndexByte(filter, '+'), strings.LastIndexByte(filter, '+')
	name = name[first:] // since all before is the same in both
	end := -1
	for range topic.Levels(filter[first:last]) {
		level, _, _ := strings.Cut(name[end+1:], "/")
		end += 1 + len(level)
	}
	return name[:end], true
}

// ChildTopic is the reverse of [ChildName]: the filter for one child's messages.
func ChildTopic(filter, child string) string {
	first, last := strings.IndexByte(filter, '+'), strings.LastIndexByte(filter, '+')
	if first < 0 {
		return filter
	}
	return filter[:first] + child + filter[last+1:]
}

func (r *Rule) checkChildren() error {
	switch {
	case r.Children == "":
		return nil
	case !strings.Contains(r.Children, "+"):
		return fmt.Errorf(`the children %q have no + for the level that names each child, as in "zigbee/+"`, r.Children)
	case r.Topic != "" || r.Disconnect:
		return errors.New("it has children, so it takes no topic or action: put what the gateway itself must publish in a rule of its own")
	}
	return nil
}
