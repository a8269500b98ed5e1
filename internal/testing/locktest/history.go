// Package locktest records what concurrent callers ask of locks and are told, and
// checks that one correct lock per name could have said it all.
//
//	var h locktest.History
//	go h.Work(ctx, client, 1, "a", "b") // from many goroutines, to any brokers
//	err := h.Check()
//
// Brokers may die meanwhile: a call that fails with anything but a verdict of
// the rules may have taken effect, at any time after it began, or not at all.
package locktest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/keepalive/lock"
)

// A Kind is what an [Op] asked for.
type Kind string

// The kinds.
const (
	Acquire Kind = "acquire"
	Renew   Kind = "renew"
	Release Kind = "release"
	Revoke  Kind = "revoke"
)

// An Outcome is what an [Op] was told.
type Outcome string

// The outcomes.
const (
	OK        Outcome = "ok"
	Held      Outcome = "held"
	Lost      Outcome = "lost"
	NotHolder Outcome = "not_holder"
	NotHeld   Outcome = "not_held"
	Unknown   Outcome = "unknown"
)

// An Op is one call.
type Op struct {
	Kind         Kind
	Name, Owner  string
	Token        int64 // that a renew or release gave
	Call, Return time.Time

	Outcome Outcome
	Grant   lock.Grant // that was made, renewed or revoked, or that stood in the way
}

// A History is a set of calls. It is safe for concurrent use.
type History struct {
	mu  sync.Mutex
	ops []Op
}

// Add records a call that has ended.
func (h *History) Add(op Op) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ops = append(h.ops, op)
}

// Count returns how many calls of a kind had an outcome, so that a test can tell
// whether it has tried what it meant to.
func (h *History) Count(kind Kind, outcome Outcome) (n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, op := range h.ops {
		if op.Kind == kind && op.Outcome == outcome {
			n++
		}
	}
	return n
}

// Do makes a call, and records op with its times and its answer.
func (h *History) Do(op Op, call func() (lock.Grant, error)) Op {
	var err error
	op.Call = time.Now()
	op.Grant, err = call()
	op.Return = time.Now()
	switch held, isHeld := errors.AsType[*lock.HeldError](err); {
	case err == nil:
		op.Outcome = OK
	case isHeld:
		op.Outcome, op.Grant = Held, held.Holder
	case errors.Is(err, lock.ErrLost):
		op.Outcome = Lost
	case errors.Is(err, lock.ErrNotHolder):
		op.Outcome = NotHolder
	case errors.Is(err, lock.ErrNotHeld):
		op.Outcome = NotHeld
	default:
		op.Outcome = Unknown
	}
	h.Add(op)
	return op
}

// A Locker is what [History.Work] calls, such as an api.Client.
type Locker interface {
	lock.Locker
	Revoke(ctx context.Context, name string) (lock.Grant, error)
}

// Work makes and records random calls on some names until ctx ends. Each worker
// needs a seed of its own, from which it also names its owners.
func (h *History) Work(ctx context.Context, l Locker, seed uint64, names ...string) {
	const ttl = lock.MinTTL
	random := rand.New(rand.NewPCG(seed, 0))
	rest := func(most time.Duration) {
		select {
		case <-time.After(time.Duration(random.Int64N(int64(most)))):
		case <-ctx.Done():
		}
	}
	use := func(kind Kind, g lock.Grant) {
		h.Do(Op{Kind: kind, Name: g.Name, Owner: g.Owner, Token: g.Token}, func() (lock.Grant, error) {
			if kind == Renew {
				return l.Renew(ctx, g)
			}
			return lock.Grant{}, l.Release(ctx, g)
		})
	}

	for round := 0; ctx.Err() == nil; round++ {
		rest(ttl / 20)
		r := lock.Request{Name: names[random.IntN(len(names))], TTL: ttl, Wait: time.Duration(random.IntN(3)) * ttl / 2}
		r.Owner = fmt.Sprintf("%d.%d", seed, round)
		if random.IntN(12) == 0 {
			h.Do(Op{Kind: Revoke, Name: r.Name}, func() (lock.Grant, error) { return l.Revoke(ctx, r.Name) })
			continue
		}
		got := h.Do(Op{Kind: Acquire, Name: r.Name, Owner: r.Owner}, func() (lock.Grant, error) { return l.Acquire(ctx, r) })
		g := got.Grant
		g.Owner = r.Owner // so that one who was refused tries the holder's token
		switch got.Outcome {
		case Held:
			use([]Kind{Renew, Release}[random.IntN(2)], g)
		case OK:
			if random.IntN(8) == 0 {
				rest(2 * ttl) // half the time, past its expiry
			}
			use(Renew, g)
			rest(ttl / 20)
			use(Release, g)
		}
	}
}
