package persist

import (
	"cmp"
	"context"
	"database/sql"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/keepwatch/keepwatch/internal/sqlitefile"
	"github.com/keepwatch/keepwatch/plugin/internal/durable"
)

// The tables of schema.sql, each with its record's fields in the order of its columns.
var (
	sessions = table[int64, durable.Session]{"sessions", byID, func(r *row, s *durable.Session) {
		number(r, &s.ID)
		clientFields(r, &s.Client)
		r.flag(&s.Clean)
		number(r, &s.Expiry)
		number(r, &s.LeftAt)
	}}

	subscriptions = table[durable.SubscriptionKey, durable.Subscription]{
		"subscriptions", bySubscription,
		func(r *row, s *durable.Subscription) {
			bySubscription.fields(r, &s.SubscriptionKey)
			number(r, &s.Identifier)
			number(r, &s.QoS)
			number(r, &s.RetainHandling)
			r.flag(&s.NoLocal)
			r.flag(&s.RetainAsPublished)
		},
	}

	messages = table[int64, durable.Message]{"messages", byID, messageFields}

	deliveries = table[int64, durable.Delivery]{"deliveries", byID, func(r *row, d *durable.Delivery) {
		number(r, &d.ID)
		number(r, &d.Session)
		number(r, &d.Message)
		blob(r, &d.Identifiers)
		number(r, &d.PacketID)
		number(r, &d.QoS)
		r.flag(&d.Retain)
		r.flag(&d.Sent)
	}}

	receipts = table[durable.Receipt, durable.Receipt]{"receipts", byReceipt, byReceipt.fields}

	retained = table[int64, durable.Message]{"retained", byID, messageFields}

	wills = table[int64, durable.Will]{"wills", byID, func(r *row, w *durable.Will) {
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

	broker = table[int64, int64]{"broker", byID, func(r *row, aliveUntil *int64) {
		number(r, new(int64(1)))
		number(r, aliveUntil)
	}}
)

// Their primary keys.
var (
	byID = key[int64]{"id = ?", number[int64], cmp.Compare[int64]}

	bySubscription = key[durable.SubscriptionKey]{
		"session_id = ? AND filter = ?",
		func(r *row, k *durable.SubscriptionKey) {
			number(r, &k.Session)
			r.text(&k.Filter)
		},
		func(a, b durable.SubscriptionKey) int { return cmp.Compare(a.Session, b.Session) },
	}

	byReceipt = key[durable.Receipt]{
		"session_id = ? AND packet_id = ?",
		func(r *row, k *durable.Receipt) {
			number(r, &k.Session)
			number(r, &k.PacketID)
		},
		func(a, b durable.Receipt) int { return cmp.Compare(a.Session, b.Session) },
	}
)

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
	return c.transact(func(tx *transaction) {
		sessions.write(tx, changes.Sessions)
		subscriptions.write(tx, changes.Subscriptions)
		messages.write(tx, changes.Messages)
		deliveries.write(tx, changes.Deliveries)
		receipts.write(tx, changes.Receipts)
		retained.write(tx, changes.Retained)
		wills.write(tx, changes.Wills)
		broker.write(tx, alive)
	})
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
	if len(alive) > 0 {
		s.AliveUntil = alive[0]
	}
	return &s, nil
}

func checkPages(db *sql.DB) error {
	damage, err := sqlitefile.FirstDamage(context.Background(), db, "integrity_check")
	if damage != "" {
		return errors.New(damage)
	}
	return err
}
