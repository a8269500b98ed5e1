package storage

import (
	"context"
	"database/sql"
	"errors"
	"iter"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// The audit holds one inventory: the one that a broker loaded last. It can be far too
// large for one transaction, so it is written in steps, beside the queue. A listed
// device without a row in device_states is never seen, and that needs no record.

// inventoryStep is how many rows are compared and written at a time. The audit's
// writer may have to wait for one step.
const inventoryStep = 2000

// ErrInventoryLoading is returned while a broker is writing the inventory.
var ErrInventoryLoading = errors.New("a broker is loading the inventory")

// NoticeInventory names no device. It asks for [Run.Inventory] to be read again.
const NoticeInventory NoticeKind = "inventory"

// A Listing is one device of the inventory.
type Listing struct {
	ClientID  string
	Name      string
	Group     string
	RuleGroup string // if Group is "", the one that a rule gives its client id
	Labels    Labels
}

const selectListings = `SELECT client_id, name, group_name, rule_group, labels FROM inventory`

func scanListing(rows *sql.Rows) (l Listing, err error) {
	err = rows.Scan(&l.ClientID, column.Text(&l.Name), column.Text(&l.Group), column.Text(&l.RuleGroup), column.Text((*string)(&l.Labels)))
	return l, err
}

var insertListings = stmt.NewInsert("inventory", "client_id, name, group_name, rule_group, labels, listed_at", `
	ON CONFLICT (client_id) DO UPDATE SET
		name = excluded.name, group_name = excluded.group_name, rule_group = excluded.rule_group, labels = excluded.labels`)

// SaveInventory makes listings, which are in order of client id, the audit's inventory,
// and tells the other brokers. It writes only the rows that differ, and dates the new
// ones at. If another load begins meanwhile, that one stands, and this returns nil.
func (r *Run) SaveInventory(ctx context.Context, listings iter.Seq[Listing], at time.Time) error {
	load := inventoryLoad{store: r.store, at: column.FormatTime(at)}
	err := r.store.update(ctx, func(tx *sql.Tx) error {
		return tx.QueryRowContext(ctx, `
			INSERT INTO inventory_load (id, serial, node, loaded_at, complete) VALUES (1, 1, $1, $2, FALSE)
			ON CONFLICT (id) DO UPDATE SET serial = inventory_load.serial + 1, node = excluded.node, loaded_at = excluded.loaded_at, complete = FALSE
			RETURNING serial`, r.node, load.at).Scan(&load.serial)
	})
	if err == nil {
		err = load.merge(ctx, listings)
	}
	if err == nil {
		r.mode.Notify(Notice{Kind: NoticeInventory})
	}
	if errors.Is(err, ErrInventoryLoading) {
		return nil
	}
	return err
}

// An inventoryLoad is one call of [Run.SaveInventory].
type inventoryLoad struct {
	store  *Store
	serial int64
	at     string

	changed []Listing // these two wait to be written
	dropped []any
}

// merge walks the listings and the table side by side.
func (l *inventoryLoad) merge(ctx context.Context, listings iter.Seq[Listing]) error {
	next, stop := iter.Pull(listings)
	defer stop()
	want, more := next()
	for have, err := range l.saved(ctx) {
		for ; err == nil && more && want.ClientID < have.ClientID; want, more = next() {
			err = l.put(ctx, want)
		}
		switch {
		case err != nil:
		case !more || want.ClientID != have.ClientID:
			err = l.drop(ctx, have.ClientID)
		case want != have:
			err = l.put(ctx, want)
			fallthrough
		default:
			want, more = next()
		}
		if err != nil {
			return err
		}
	}
	for ; more; want, more = next() {
		if err := l.put(ctx, want); err != nil {
			return err
		}
	}
	return l.write(ctx, true)
}

// saved streams the table in order, and holds no connection between its steps.
func (l *inventoryLoad) saved(ctx context.Context) iter.Seq2[Listing, error] {
	return func(yield func(Listing, error) bool) {
		for after := ""; ; {
			step, err := stmt.Collect(stmt.Select(ctx, l.store.db.Reader(), scanListing,
				selectListings+` WHERE client_id > $1 ORDER BY client_id`+stmt.Limit(inventoryStep), after))
			if err != nil {
				yield(Listing{}, err)
			}
			for _, have := range step {
				if !yield(have, nil) {
					return
				}
				after = have.ClientID
			}
			if len(step) < inventoryStep {
				return
			}
		}
	}
}

func (l *inventoryLoad) put(ctx context.Context, listing Listing) error {
	l.changed = append(l.changed, listing)
	return l.writeIfFull(ctx)
}

func (l *inventoryLoad) drop(ctx context.Context, clientID string) error {
	l.dropped = append(l.dropped, clientID)
	return l.writeIfFull(ctx)
}

func (l *inventoryLoad) writeIfFull(ctx context.Context) error {
	if len(l.changed)+len(l.dropped) < inventoryStep {
		return nil
	}
	return l.write(ctx, false)
}

// write commits what waits, unless a later load has begun.
func (l *inventoryLoad) write(ctx context.Context, last bool) error {
	err := l.store.update(ctx, func(tx *sql.Tx) error {
		// This also locks the row, so a later load cannot begin until the step is over.
		current, err := stmt.RowsAffected(tx.ExecContext(ctx, `UPDATE inventory_load SET complete = $1 WHERE serial = $2`, last, l.serial))
		if err != nil {
			return err
		}
		if current == 0 {
			return ErrInventoryLoading
		}
		if n := len(l.dropped); n > 0 {
			query := new(stmt.Args).Bind(`DELETE FROM inventory WHERE client_id IN (%s`+strings.Repeat(",%s", n-1)+`)`, l.dropped...)
			if _, err := tx.ExecContext(ctx, query, l.dropped...); err != nil {
				return err
			}
		}
		return insertListings.ExecEach(ctx, tx, len(l.changed), func(args []any, i int) []any {
			c := l.changed[i]
			return append(args, c.ClientID, orNull(c.Name), orNull(c.Group), orNull(c.RuleGroup), orNull(stmt.LongText(c.Labels)), l.at)
		})
	})
	l.changed, l.dropped = l.changed[:0], l.dropped[:0]
	return err
}

func orNull[S ~string](text S) any {
	if text == "" {
		return nil
	}
	return text
}

// HasInventory reports whether the audit lists any device.
func (r *Run) HasInventory(ctx context.Context) (bool, error) { return r.store.hasInventory(ctx) }

// Inventory returns the audit's inventory, in no order. While a broker is writing it,
// it returns what there is so far, and [ErrInventoryLoading].
func (r *Run) Inventory(ctx context.Context) ([]Listing, error) {
	ctx, cancel := context.WithTimeout(ctx, inventoryReadTimeout)
	defer cancel()
	tx, err := r.store.db.Reader().BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback() }()
	var loading bool
	if err := tx.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM inventory_load WHERE NOT complete)`).Scan(&loading); err != nil {
		return nil, err
	}
	all, err := stmt.Collect(stmt.Select(ctx, tx, scanListing, selectListings))
	if err == nil && loading {
		err = ErrInventoryLoading
	}
	return all, err
}

// inventoryReadTimeout has room for the largest inventory, on a slow link.
const inventoryReadTimeout = 2 * time.Minute

// NeverSeen calls f with each listed device that has not connected, and when it was listed.
func (r *Run) NeverSeen(ctx context.Context, f func(clientID string, since time.Time)) (err error) {
	defer r.store.Source().Explain(&err, "the inventory")
	ctx, cancel := context.WithTimeout(ctx, inventoryReadTimeout)
	defer cancel()
	var id string
	var since time.Time
	into := []any{&id, column.Time(&since)}
	scan := func(rows *sql.Rows) (struct{}, error) { return struct{}{}, rows.Scan(into...) }
	for _, err := range stmt.Select(ctx, r.store.db.Reader(), scan, `SELECT client_id, listed_at FROM never_seen_devices`) {
		if err != nil {
			return err
		}
		f(id, since)
	}
	return nil
}
