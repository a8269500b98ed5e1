package rules

import (
	"cmp"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/plugin/inventory"
)

// A Policy is what the rules, taken together, say about one client. It is
// comparable, so that the clients with the same one can share it.
type Policy struct {
	Group      string
	Ignore     bool          // it is no device: a rule says so, or its id is made up
	Publishes  DataList      // what it must publish
	Children   DataList      // the filters that name its children, and their limits
	WakeEvery  time.Duration // 0 unless the device sleeps
	WakeLimit  time.Duration // WakeEvery with its grace
	MaxSilence time.Duration
}

// Cap applies MaxSilence to a timeout, where 0 is no timeout.
func (p Policy) Cap(timeout time.Duration) time.Duration {
	if p.MaxSilence != 0 && (timeout == 0 || timeout > p.MaxSilence) {
		return p.MaxSilence
	}
	return timeout
}

// A Book is a list of rules, indexed, and an inventory. It does not change.
type Book struct {
	*index
	inventory  *inventory.Inventory // nil if there is none
	identifies bool                 // some rule knows devices by their user names
}

// NewBook indexes valid rules.
func NewBook(rules []Rule) *Book {
	return &Book{index: newIndex(rules), identifies: slices.ContainsFunc(rules, func(r Rule) bool { return r.Identity == ByUsername })}
}

// With returns a book with the same rules, and an inventory.
func (b *Book) With(inv *inventory.Inventory) *Book {
	with := *b
	with.inventory = inv
	return &with
}

// Inventory returns the devices that are listed. It may be nil.
func (b *Book) Inventory() *inventory.Inventory { return b.inventory }

// KnowsByUsername reports whether the device behind a connection is its user name.
// The first matching rule with an identity decides, unless the client is ignored. After
// that rule, the client id that it brought is no longer held against it.
func (b *Book) KnowsByUsername(c Client) bool {
	if !b.identifies || c.Username == "" {
		return false
	}
	var identity Identity
	for _, i := range b.matching(make([]int, 0, usualMatches), c) {
		r := &b.rules[i]
		if r.Ignore && (identity == "" || !isSpecific(r.ClientID)) {
			return false
		}
		identity = cmp.Or(identity, r.Identity)
	}
	return identity == ByUsername
}

// Lookup returns the policy of a device, whose id is c.ID. Each setting comes from
// the first matching rule that has it, but a group in the inventory comes before all.
func (b *Book) Lookup(c Client) (p Policy) {
	entry, listed := b.inventory.Lookup(c.ID)
	p.Group = entry.Group
	wanted := listed || c.ID == c.Username // as a device, even if its id looks made up
	for _, i := range b.matching(make([]int, 0, usualMatches), c) {
		r := &b.rules[i]
		wanted = wanted || r.claims()
		p.Group = cmp.Or(p.Group, r.Group)
		p.Ignore = p.Ignore || r.Ignore && (!listed || r.Username != "" || r.Address.IsValid()) // a tool may borrow a listed id
		p.MaxSilence = cmp.Or(p.MaxSilence, r.MaxSilence)
		p.expect(r)
		if p.WakeEvery == 0 && r.WakeEvery != 0 {
			p.WakeEvery, p.WakeLimit = r.WakeEvery, r.withGrace(r.WakeEvery)
		}
	}
	p.Ignore = p.Ignore || !wanted && isMadeUp(c.ID)
	return p
}

// claims reports whether the rule says that its clients are devices, whatever their ids.
func (r *Rule) claims() bool {
	return r.Identity == ByClientID || r.describesDevice() && (isSpecific(r.ClientID) || isSpecific(r.Username))
}

func (r *Rule) withGrace(every time.Duration) time.Duration {
	return every + cmp.Or(r.Grace, every/2)
}
