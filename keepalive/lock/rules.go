package lock

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// A Tx is one step over some locks. Its unexported methods are the rules, and
// they depend on nothing outside it: a [Store] fills in the first four fields,
// and keeps what the rules leave in them and in the rest.
//
// The rules never find that a lock has expired unless they are asked. Only the
// caller can know whether the holder had a chance to be heard.
type Tx struct {
	Now       time.Time
	Via       int64            // tells the managers of a shared store apart
	NextToken func() int64     // rises with every call, and is never repeated
	Locks     map[string]*Lock // copies, free ones too; a slice in one is never written to

	Granted []Grant
	Renewed []Grant
	Ended   []End
}

// errQueued is the answer to a request that has been put in line.
var errQueued = errors.New("queued")

func (w Waiter) is(r Request) bool { return w.Claimant == r.Claimant && w.RequestID == r.ID }

// answers reports whether g was granted for r.
func (g Grant) answers(r Request) bool {
	return g.Token != 0 && g.Claimant == r.Claimant && g.RequestID == r.ID
}

// acquire needs a request with an ID.
func (tx *Tx) acquire(r Request) (Grant, error) {
	l := tx.Locks[r.Name]
	w := Waiter{Claimant: r.Claimant, TTL: r.TTL, Until: tx.Now.Add(r.Wait), RequestID: r.ID, Via: tx.Via}
	switch {
	case l.Token == 0:
		tx.grant(r.Name, w)
		return l.Grant, nil
	case l.answers(r):
		l.RepeatedVia = tx.Via
		return tx.renew(l.Grant) // its time to live must count from this answer too
	case r.Wait == 0:
		return Grant{}, &HeldError{l.Grant}
	}

	l.Waiters = slices.DeleteFunc(slices.Clone(l.Waiters), tx.gaveUp)
	switch i := slices.IndexFunc(l.Waiters, func(w Waiter) bool { return w.is(r) }); {
	case i >= 0:
		l.Waiters[i].Via = tx.Via
		if w.Until.After(l.Waiters[i].Until) {
			l.Waiters[i].Until = w.Until
		}
	case len(l.Waiters) >= maxWaiters:
		return Grant{}, fmt.Errorf("%w: %d already wait for lock %q", ErrLimit, maxWaiters, r.Name)
	default:
		l.Waiters = append(l.Waiters, w)
	}
	return Grant{}, errQueued
}

func (tx *Tx) gaveUp(w Waiter) bool { return w.Until.Before(tx.Now) }

// leave spares a place that has been taken up at another manager since.
func (tx *Tx) leave(r Request) {
	l := tx.Locks[r.Name]
	l.Waiters = slices.DeleteFunc(slices.Clone(l.Waiters), func(w Waiter) bool { return w.is(r) && w.Via == tx.Via })
}

func (tx *Tx) grant(name string, w Waiter) {
	l := tx.Locks[name]
	l.Grant = Grant{
		Name: name, Claimant: w.Claimant, Token: tx.NextToken(), TTL: w.TTL,
		GrantedAt: tx.Now, ExpiresAt: tx.Now.Add(w.TTL), RequestID: w.RequestID,
	}
	tx.Granted = append(tx.Granted, l.Grant)
}

// held returns the lock that g claims to hold.
func (tx *Tx) held(g Grant) (*Lock, error) {
	switch l := tx.Locks[g.Name]; {
	case l.Token == 0 || l.Token != g.Token:
		return nil, fmt.Errorf("lock %q, token %d: %w", g.Name, g.Token, ErrLost)
	case l.Claimant != g.Claimant:
		return nil, fmt.Errorf("lock %q: %w", g.Name, ErrNotHolder)
	default:
		return l, nil
	}
}

func (tx *Tx) renew(g Grant) (Grant, error) {
	l, err := tx.held(g)
	if err != nil {
		return Grant{}, err
	}
	l.ExpiresAt = tx.Now.Add(l.TTL)
	tx.Renewed = append(tx.Renewed, l.Grant)
	return l.Grant, nil
}

func (tx *Tx) release(g Grant, reason EndReason) error {
	l, err := tx.held(g)
	if err != nil {
		return err
	}
	// A device that moves to another broker takes its grant along, by a repeat.
	if moved := l.RepeatedVia != 0 && l.RepeatedVia != tx.Via; reason != SessionEnded || !moved {
		tx.end(l, reason, "")
	}
	return nil
}

func (tx *Tx) revoke(name, by string) (Grant, error) {
	l := tx.Locks[name]
	revoked := l.Grant
	if revoked.Token == 0 {
		return Grant{}, fmt.Errorf("lock %q: %w", name, ErrNotHeld)
	}
	tx.end(l, Revoked, by)
	return revoked, nil
}

// expire ends a grant that has not been renewed since it was due at due.
func (tx *Tx) expire(name string, due time.Time) {
	if l := tx.Locks[name]; l.Token != 0 && l.ExpiresAt.Equal(due) && !tx.Now.Before(due) {
		tx.end(l, Expired, "")
	}
}

// end frees a lock, and hands it to the first who still waits.
func (tx *Tx) end(l *Lock, reason EndReason, by string) {
	name, line := l.Name, l.Waiters
	tx.Ended = append(tx.Ended, End{l.Grant, tx.Now, reason, by})
	*l = Lock{}
	if i := slices.IndexFunc(line, func(w Waiter) bool { return !tx.gaveUp(w) }); i >= 0 {
		l.Waiters = line[i+1:]
		tx.grant(name, line[i])
	}
}
