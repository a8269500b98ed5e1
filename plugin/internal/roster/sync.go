package roster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
	"github.com/keepwatch/keepwatch/internal/throttle"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/inventory"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	retryPause = time.Second
	warnEvery  = time.Minute
	// stopTimeout is how long a stop waits for the inventory to be written. The next
	// start writes the rest.
	stopTimeout = 2 * time.Second
)

// ApplyPeerChanges notes whether the audit's inventory may have changed. It does not block.
func (r *Roster) ApplyPeerChanges(changes storage.PeerChanges) {
	changed := changes.Rewound
	for _, n := range changes.Notices {
		changed = changed || n.Kind == storage.NoticeInventory
	}
	if changed {
		r.unread.Store(true)
		r.signal()
	}
}

func (r *Roster) signal() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// Sync writes this broker's inventories to the audit, and reads those of its peers,
// until ctx ends. It needs an audit.
func (r *Roster) Sync(ctx context.Context) {
	saving, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		clock.Sleep(saving, stopTimeout)
		cancel()
	})()

	var warnings throttle.Throttle
	for stopping := false; !stopping; {
		select {
		case <-r.wake:
		case <-ctx.Done():
			stopping = true
		}
		err := r.save(saving)
		if err == nil {
			err = r.adopt(ctx)
		}
		if err == nil || ctx.Err() != nil {
			continue
		}
		if _, due := warnings.Allow("", warnEvery); due {
			r.log.Error("the inventory differs from the audit's; trying again", "error", err)
		}
		clock.Sleep(ctx, retryPause)
		r.signal()
	}
}

// save writes the inventory, unless the audit has it.
func (r *Roster) save(ctx context.Context) error {
	r.mu.Lock()
	l := r.unsaved
	r.mu.Unlock()
	if l == nil {
		return nil
	}
	if err := r.audit.SaveInventory(ctx, listingsOf(l.book), l.at); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unsaved == l {
		r.unsaved = nil
	}
	return nil
}

// adopt puts the audit's inventory in force, if a peer has written one.
func (r *Roster) adopt(ctx context.Context) (err error) {
	if !r.unread.Swap(false) {
		return nil
	}
	defer func() {
		if err != nil {
			r.unread.Store(true)
		}
	}()
	listings, err := r.audit.Inventory(ctx)
	if errors.Is(err, storage.ErrInventoryLoading) {
		return nil // its notice is yet to come
	}
	if err != nil {
		return err
	}
	inv, err := inventoryOf(listings)
	if err != nil {
		return err
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unsaved != nil { // which is about to replace it
		return nil
	}
	r.adopted = true
	r.apply(r.Book().With(inv))
	if r.devices == nil {
		return nil
	}
	return r.audit.NeverSeen(ctx, r.devices.ExpectSince)
}

func listingsOf(book *rules.Book) iter.Seq[storage.Listing] {
	return func(yield func(storage.Listing) bool) {
		labels := map[string]string{}
		for d := range book.Inventory().All() {
			l := storage.Listing{ClientID: d.ClientID, Name: d.Name, Group: d.Group}
			if d.Group == "" {
				l.RuleGroup = book.Lookup(rules.Client{ID: d.ClientID}).Group
			}
			clear(labels)
			maps.Insert(labels, d.Labels.All())
			if len(labels) > 0 {
				object, _ := json.Marshal(labels) // cannot fail on strings
				l.Labels = storage.Labels(object)
			}
			if !yield(l) {
				return
			}
		}
	}
}

func inventoryOf(listings []storage.Listing) (*inventory.Inventory, error) {
	var badLabels error
	inv, err := inventory.New(func(yield func(inventory.Device) bool) {
		for _, l := range listings {
			var labels map[string]string
			if l.Labels != "" {
				badLabels = json.Unmarshal([]byte(l.Labels), &labels)
			}
			if badLabels != nil || !yield(inventory.Device{ClientID: l.ClientID, Name: l.Name, Group: l.Group, Labels: inventory.LabelsOf(labels)}) {
				return
			}
		}
	})
	if err := errors.Join(err, badLabels); err != nil {
		return nil, fmt.Errorf("the audit's inventory: %w", err)
	}
	return inv, nil
}
