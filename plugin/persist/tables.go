package persist

import (
	"cmp"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/keepwatch/keepwatch/plugin/internal/durable"
)

// The tables of schema.sql, each with its record's fields in the order of its columns.
var (
	sessions = table[int64, durable.Session]{"sessions", "id = ?", byID, cmp.Compare[int64], func(r *row, s *durable.Session) {
		number(r, &s.ID)
		clientFields(r, &s.Client)
		r.flag(&s.Clean)
		number(r, &s.Expiry)
		number(r, &s.LeftAt)
	}}

	subscriptions = table[durable.SubscriptionKey, durable.Subscription]{
		"subscriptions", "session_id = ? AND filter = ?",
		func(k durable.SubscriptionKey) []any { return []any{k.Session, k.Filter} },
		func(a, b durable.SubscriptionKey) int { return cmp.Compare(a.Session, b.Session) },
		func(r *row, s *durable.Subscription) {
			number(r, &s.Session)
			r.text(&s.Filter)
			number(r, &s.Identifier)
			number(r, &s.QoS)
			number(r, &s.RetainHandling)
			r.flag(&s.NoLocal)
			r.flag(&s.RetainAsPublished)
		},
	}

	messages = table[int64, durable.Message]{"messages", "id = ?", byID, cmp.Compare[int64], messageFields}

	deliveries = table[int64, durable.Delivery]{"deliveries", "id = ?", byID, cmp.Compare[int64], func(r *row, d *durable.Delivery) {
		number(r, &d.ID)
		number(r, &d.Session)
		number(r, &d.Message)
		blob(r, &d.Identifiers)
		number(r, &d.PacketID)
		number(r, &d.QoS)
		r.flag(&d.Retain)
		r.flag(&d.Sent)
	}}

	receipts = table[durable.Receipt, durable.Receipt]{
		"receipts", "session_id = ? AND packet_id = ?",
		func(k durable.Receipt) []any { return []any{k.Session, k.PacketID} },
		func(a, b durable.Receipt) int { return cmp.Compare(a.Session, b.Session) },
		func(r *row, k *durable.Receipt) {
			number(r, &k.Session)
			number(r, &k.PacketID)
		},
	}

	retained = table[string, durable.Message]{
		"retained", "topic = ?", func(topic string) []any { return []any{topic} }, cmp.Compare[string], messageFields,
	}

	wills = table[int64, durable.Will]{"wills", "id = ?", byID, cmp.Compare[int64], func(r *row, w *durable.Will) {
		number(r, &w.ID)
		number(r, &w.Session)
		clientFields(r, &w.Client)
		r.text(&w.Topic)
		number(r, &w.Lifetime)
		number(r, &w.Delay)
		number(r, &w.QoS)
		r.flag(&w.Retain)
		blob(r, &w.Properties)
		blob(r, &w.Payload)
	}}

	broker = table[int64, int64]{"broker", "id = ?", byID, cmp.Compare[int64], func(r *row, aliveUntil *int64) {
		number(r, new(int64(1)))
		number(r, aliveUntil)
	}}
)

func byID(id int64) []any { return []any{id} }

func clientFields(r *row, c *durable.Client) {
	r.text(&c.ID)
	r.text(&c.Username)
	r.text(&c.Remote)
	r.text(&c.Listener)
	number(r, &c.Version)
}

func messageFields(r *row, m *durable.Message) {
	number(r, &m.ID)
	r.text(&m.Topic)
	r.text(&m.Origin)
	number(r, &m.CreatedAt)
	number(r, &m.ExpiresAt)
	number(r, &m.QoS)
	r.flag(&m.Retain)
	blob(r, &m.Properties)
	blob(r, &m.Payload)
}

// apply writes changes in one transaction.
func apply(c *conn, changes *durable.Changes) error {
	var alive durable.Table[int64, int64]
	if changes.AliveUntil != 0 {
		alive.Update(1, &changes.AliveUntil)
	}
	// After an error SQLite may have rolled back, and would commit any further
	// statement by itself, so a transaction runs none.
	tx := transaction{conn: c}
	tx.exec("BEGIN IMMEDIATE")
	sessions.write(&tx, changes.Sessions)
	subscriptions.write(&tx, changes.Subscriptions)
	messages.write(&tx, changes.Messages)
	deliveries.write(&tx, changes.Deliveries)
	receipts.write(&tx, changes.Receipts)
	retained.write(&tx, changes.Retained)
	wills.write(&tx, changes.Wills)
	broker.write(&tx, alive)
	tx.exec("COMMIT")
	if tx.err != nil {
		_ = c.exec("ROLLBACK") // fails if SQLite has done so
	}
	return tx.err
}

type transaction struct {
	conn *conn
	err  error // the first
}

func (tx *transaction) exec(query string, args ...any) {
	if tx.err == nil {
		tx.err = tx.conn.exec(query, args...)
	}
}

// load checks a whole database, and returns what it holds.
func load(db *sql.DB) (*durable.State, error) {
	var (
		s     durable.State
		alive []int64
	)
	steps := []func() error{
		func() error { return checkPages(db) },
		func() error { return sessions.read(db, &s.Sessions) },
		func() error { return subscriptions.read(db, &s.Subscriptions) },
		func() error { return messages.read(db, &s.Messages) },
		func() error { return deliveries.read(db, &s.Deliveries) },
		func() error { return receipts.read(db, &s.Receipts) },
		func() error { return retained.read(db, &s.Retained) },
		func() error { return wills.read(db, &s.Wills) },
		func() error { return broker.read(db, &alive) },
	}
	// The claim keeps the file still, so each step can have a connection to itself.
	var group errgroup.Group
	for _, step := range steps {
		group.Go(step)
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.SortStableFunc(s.Retained, func(a, b durable.Message) int { return cmp.Compare(a.ID, b.ID) })
	if len(alive) > 0 {
		s.AliveUntil = alive[0]
	}
	return &s, nil
}

func checkPages(db *sql.DB) error {
	var verdict string
	err := db.QueryRow("PRAGMA integrity_check(1)").Scan(&verdict)
	if err == nil && verdict != "ok" {
		return errors.New(verdict[strings.LastIndex(verdict, "\n")+1:])
	}
	return err
}
