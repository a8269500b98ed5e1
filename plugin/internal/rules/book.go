package rules

import (
	"cmp"
	"slices"
	"time"
)

// A Policy is what the rules, taken together, say about one client. It is
// comparable, so that the clients with the same one can share it.
type Policy struct {
	Group      string
	Ignore     bool // it is no device: a rule says so, or its id is made up
	Data       Data
	WakeEvery  time.Duration // 0 unless the device sleeps
	WakeLimit  time.Duration // WakeEvery with its grace
	MaxSilence time.Duration
}

// Data is what a connected device must publish.
type Data struct {
	Limit      time.Duration // with its grace; 0 if no data is expected
	Filter     string        // "" if any topic counts
	Disconnect bool
}

// Cap applies MaxSilence to a timeout, where 0 is no timeout.
func (p Policy) Cap(timeout time.Duration) time.Duration {
	if p.MaxSilence != 0 && (timeout == 0 || timeout > p.MaxSilence) {
		return p.MaxSilence
	}
	return timeout
}

// An Inventory lists the devices that should exist.
type Inventory interface {
	// Group reports whether a device is listed, and the group that it has there, if any.
	Group(id string) (group string, listed bool)
}

// A Book is a list of rules, indexed, and an inventory. It does not change.
type Book struct {
	*index
	inventory  Inventory // nil if there is none
	identifies bool      // some rule knows devices by their user names
}

// NewBook indexes valid rules.
func NewBook(rules []Rule) *Book {
	return &Book{index: newIndex(rules), identifies: slices.ContainsFunc(rules, func(r Rule) bool { return r.Identity == ByUsername })}
}

// WithInventory returns a book with the same rules and another inventory.
func (b *Book) WithInventory(inventory Inventory) *Book {
	next := *b
	next.inventory = inventory
	return &next
}

// WithRules returns a book with the same inventory and other rules.
func (b *Book) WithRules(rules []Rule) *Book { return NewBook(rules).WithInventory(b.inventory) }

// KnowsByUsername reports whether the device behind a connection is its user name.
// The first matching rule that ignores or identifies the client decides.
func (b *Book) KnowsByUsername(c Client) bool {
	if !b.identifies || c.Username == "" {
		return false
	}
	for _, i := range b.matching(c) {
		if r := &b.rules[i]; r.Ignore || r.Identity != "" {
			return r.Identity == ByUsername
		}
	}
	return false
}

// For is Lookup without an address.
func (b *Book) For(clientID, username string) Policy {
	return b.Lookup(Client{ID: clientID, Username: username})
}

// Lookup returns the policy of a device, whose id is c.ID. Each setting comes from
// the first matching rule that has it, but a group in the inventory comes before all.
func (b *Book) Lookup(c Client) (p Policy) {
	wanted := c.ID == c.Username // as a device, even if its id looks made up
	if b.inventory != nil {
		group, listed := b.inventory.Group(c.ID)
		p.Group, wanted = group, wanted || listed
	}
	for _, i := range b.matching(c) {
		r := &b.rules[i]
		wanted = wanted || r.claims()
		p.Group = cmp.Or(p.Group, r.Group)
		p.Ignore = p.Ignore || r.Ignore
		p.MaxSilence = cmp.Or(p.MaxSilence, r.MaxSilence)
		if p.Data.Limit == 0 && r.PublishEvery != 0 {
			p.Data = Data{r.withGrace(r.PublishEvery), r.Topic, r.Disconnect}
		}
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
