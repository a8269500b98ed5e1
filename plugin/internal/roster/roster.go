// Package roster holds the rules and the inventory that are in force. It puts new ones
// in force, and keeps the inventory the same as the audit's.
//
// An audit has one inventory: the one that a broker loaded last. So a broker writes the
// one that it is given, and takes over the one that a peer has written.
package roster

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/lease"
	"github.com/keepwatch/keepwatch/plugin/internal/presence"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/inventory"
	"github.com/keepwatch/keepwatch/storage"
)

// Config is what a [Roster] starts with.
type Config struct {
	Rules     []rules.Rule
	Inventory *inventory.Inventory // nil if this broker is given none

	Audit  *storage.Run // nil without a store
	Shared bool         // other brokers use the store too
	Log    *slog.Logger
}

// A Roster is safe for concurrent use, once it has been attached.
type Roster struct {
	audit   *storage.Run
	log     *slog.Logger
	leases  *lease.Table
	devices *presence.Table // nil without presence

	book   atomic.Pointer[rules.Book] // replaced only with mu held
	unread atomic.Bool                // a peer has written an inventory
	wake   chan struct{}              // holds a token if there may be work for Sync

	mu      sync.Mutex // taken before the timeline's
	given   bool       // this broker has an inventory of its own
	adopted bool       // the one in force is a peer's
	unsaved *load      // nil if the audit has it
}

// A load is a book, and when it came into force.
type load struct {
	book *rules.Book
	at   time.Time
}

// New returns a roster. A broker that has no inventory takes that of the brokers which
// are running. If it is the only one, it ends the audit's.
func New(ctx context.Context, c Config) (*Roster, error) {
	r := &Roster{audit: c.Audit, log: c.Log, given: c.Inventory != nil, wake: make(chan struct{}, 1)}
	if c.Shared && !r.given && !c.Audit.Handover().First {
		listings, err := c.Audit.Inventory(ctx)
		if err == nil || errors.Is(err, storage.ErrInventoryLoading) { // a notice follows
			c.Inventory, err = inventoryOf(listings)
		}
		if err != nil {
			return nil, err
		}
		r.adopted = true
	}
	r.book.Store(rules.NewBook(c.Rules).With(c.Inventory))
	return r, nil
}

// Book returns what is in force.
func (r *Roster) Book() *rules.Book { return r.book.Load() }

// Attach takes the tables that were made with [Roster.Book], and adds the devices that
// were never seen.
func (r *Roster) Attach(ctx context.Context, leases *lease.Table, devices *presence.Table) error {
	r.leases, r.devices = leases, devices
	first := load{r.Book(), r.now()}
	if devices != nil && first.book.Inventory().Len() > 0 {
		devices.MakeRoom(first.book.Inventory().Len())
		if r.audit != nil {
			if err := r.audit.NeverSeen(ctx, devices.ExpectSince); err != nil {
				return err
			}
		}
		devices.ExpectListed(first.at)
	}
	if r.audit == nil || r.adopted {
		return nil
	}
	saved, err := r.audit.HasInventory(ctx)
	if saved || r.given {
		r.unsaved = &first
		r.signal()
	}
	return err
}

// SetRules puts valid rules in force.
func (r *Roster) SetRules(list []rules.Rule) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keepInventory(r.withRules(list))
}

// SetInventory puts an inventory in force. Nil withdraws this broker's, if it has one.
func (r *Roster) SetInventory(inv *inventory.Inventory) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replaceInventory(r.Book(), inv)
}

// Set is SetRules and SetInventory as one change.
func (r *Roster) Set(list []rules.Rule, inv *inventory.Inventory) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replaceInventory(r.withRules(list), inv)
}

func (r *Roster) withRules(list []rules.Rule) *rules.Book {
	return rules.NewBook(list).With(r.Book().Inventory())
}

func (r *Roster) replaceInventory(book *rules.Book, inv *inventory.Inventory) {
	if inv == nil && !r.given {
		r.keepInventory(book)
		return
	}
	r.given, r.adopted = inv != nil, false
	r.unsaved = r.apply(book.With(inv))
	r.signal()
}

// keepInventory applies a book with new rules, which may regroup listed devices.
func (r *Roster) keepInventory(book *rules.Book) {
	applied := r.apply(book)
	if !r.adopted && book.Inventory().Len() > 0 {
		r.unsaved = applied
		r.signal()
	}
}

// apply puts a book in force. It needs mu held.
func (r *Roster) apply(book *rules.Book) *load {
	old, now := r.book.Swap(book), r.now()
	if r.devices == nil {
		r.leases.SetRules(book)
		return &load{book, now}
	}
	r.devices.SetRules(book)
	r.leases.SetRules(book)
	r.devices.ApplyRules() // after the leases, to catch those that have left meanwhile
	if old.Inventory().Len()+book.Inventory().Len() > 0 {
		r.devices.ApplyInventory(now)
	}
	return &load{book, now}
}

func (r *Roster) now() time.Time {
	if r.audit == nil {
		return time.Now()
	}
	return r.audit.Now()
}
