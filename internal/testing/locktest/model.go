package locktest

import (
	"fmt"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// patience bounds the search for an order of one name's calls.
const patience = 30 * time.Second

// Check returns an error unless each name's calls can be put in an order, true to
// their times, in which there is one holder at most, tokens rise, only the holder
// renews and releases, no grant expires early, and none comes back.
//
// It does not check the order of waiters, or that a grant expires in the end.
func (h *History) Check() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	slices.SortFunc(h.ops, func(a, b Op) int { return a.Call.Compare(b.Call) })
	byName := map[string][]Op{}
	for _, op := range h.ops {
		byName[op.Name] = append(byName[op.Name], op)
	}
	for name, ops := range byName {
		if err := check(ops); err != nil {
			return fmt.Errorf("lock %q: %w", name, err)
		}
	}
	return nil
}

// check takes one name's calls, in the order in which they began.
//
// Calls of unknown outcome would stay open for ever, and each would double the
// search. So they are left out, and count only as excuses: a release or revoke
// for a grant's early end, and an acquire for a grant that others have seen.
func check(ops []Op) error {
	m := model{released: map[claim]time.Time{}}
	var known []Op
	for _, op := range ops {
		switch c := (claim{op.Owner, op.Token}); {
		case op.Outcome != Unknown:
			known = append(known, op)
		case op.Kind == Revoke:
			m.revoked = append(m.revoked, op.Call)
		case op.Kind == Release && m.released[c].IsZero():
			m.released[c] = op.Call
		}
	}
	known = append(known, unheard(ops)...)

	history := make([]porcupine.Operation, len(known))
	for i, op := range known {
		history[i] = porcupine.Operation{Input: op, Call: int64(op.Call.Sub(ops[0].Call)), Return: int64(op.Return.Sub(ops[0].Call))}
	}
	result, info := porcupine.CheckOperationsVerbose(porcupine.Model{
		Init: func() any { return state{} },
		Step: func(s, op, _ any) (bool, any) { return m.step(s.(state), op.(Op)) },
	}, history, patience)
	switch result {
	case porcupine.Ok:
		return nil
	case porcupine.Unknown:
		return fmt.Errorf("found no order for %d calls within %v", len(known), patience)
	}
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	for _, i := range longest {
		known[i] = Op{}
	}
	known = slices.DeleteFunc(known, func(op Op) bool { return op.Kind == "" })
	stuck := slices.MinFunc(known, func(a, b Op) int { return a.Return.Compare(b.Return) })
	return fmt.Errorf("no correct lock gives these answers; after %d calls, it could not give %+v", len(longest), stuck)
}

// unheard returns an acquire for each grant that only others were told of. Its
// owner must have asked: the answer was lost, or the grant ended before a repeat.
func unheard(ops []Op) (found []Op) {
	asked, heard := map[string]time.Time{}, map[int64]bool{}
	for _, op := range slices.Backward(ops) {
		if op.Kind == Acquire {
			asked[op.Owner] = op.Call
			if op.Outcome == OK {
				heard[op.Grant.Token] = true
			}
		}
	}
	for _, op := range ops {
		g := op.Grant
		if call, ok := asked[g.Owner]; ok && g.Token != 0 && !heard[g.Token] && !call.After(op.Return) {
			heard[g.Token] = true
			found = append(found, Op{Kind: Acquire, Name: op.Name, Owner: g.Owner, Call: call, Return: op.Return, Outcome: OK, Grant: g})
		}
	}
	return found
}

type claim struct {
	owner string
	token int64
}

// A model knows when the releases and revokes of unknown outcome began.
type model struct {
	released map[claim]time.Time
	revoked  []time.Time
}

// A state is that of one name.
type state struct {
	claim // of the latest grant
	held  bool
	ttl   time.Duration

	now, safeUntil time.Time // at the earliest
	revokes        int       // how many of model.revoked have served as an excuse
}

func (m model) step(s state, op Op) (bool, state) {
	if op.Call.After(s.now) {
		s.now = op.Call
	}
	given, told := claim{op.Owner, op.Token}, claim{op.Grant.Owner, op.Grant.Token}
	switch {
	case op.Outcome == Held:
		return s.held && s.claim == told, s
	case op.Outcome == NotHolder:
		return s.held && s.token == op.Token && s.owner != op.Owner, s
	case op.Outcome == Lost && s.token != op.Token:
		return true, s
	case op.Outcome == Lost, op.Outcome == NotHeld:
		return m.free(s, op.Return)
	case op.Kind == Acquire:
		ok, next := m.free(s, op.Return)
		next.claim, next.held, next.ttl, next.safeUntil = told, true, op.Grant.TTL, s.now.Add(op.Grant.TTL)
		return ok && told.token > s.token && told.owner == op.Owner, next
	case op.Kind == Renew:
		s.safeUntil = s.now.Add(s.ttl)
		return s.held && s.claim == given, s
	case op.Kind == Revoke:
		given = told
	}
	ok := s.held && s.claim == given
	s.held = false
	return ok, s
}

// free reports whether the name can be free by a time, and frees it.
func (m model) free(s state, by time.Time) (bool, state) {
	switch released, ok := m.released[s.claim]; {
	case !s.held, !by.Before(s.safeUntil), ok && !by.Before(released):
	case s.revokes < len(m.revoked) && !by.Before(m.revoked[s.revokes]):
		s.revokes++
	default:
		return false, s
	}
	s.held = false
	return true, s
}
