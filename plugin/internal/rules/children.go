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

// ForChild returns the policy of the child of a gateway that was found by a filter.
// The rules that match the child but not its gateway come first, wherever they stand.
// The rest is inherited. If the client is no gateway any more, the child is ignored.
func (b *Book) ForChild(of Client, childID, filter string) (p ChildPolicy) {
	entry, _ := b.inventory.Lookup(childID)
	p.Group = entry.Group
	child, shared := of, b.matching(of)
	child.ID = childID
	for _, i := range b.matching(child) {
		if r := &b.rules[i]; !slices.Contains(shared, i) {
			p.Group, p.Ignore = cmp.Or(p.Group, r.Group), p.Ignore || r.Ignore
			p.Every, p.Limit = cmp.Or(p.Every, r.PublishEvery), cmp.Or(p.Limit, r.dataLimit())
		}
	}
	gateway := b.Lookup(of)
	var found Data
	for children := range gateway.Children.All() {
		if found.Filter == "" || children.Filter == filter {
			found = children
		}
	}
	p.Group, p.Every, p.Limit = cmp.Or(p.Group, gateway.Group), cmp.Or(p.Every, found.Every), cmp.Or(p.Limit, found.Limit)
	p.Ignore = p.Ignore || gateway.Ignore || gateway.Children.IsEmpty()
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
