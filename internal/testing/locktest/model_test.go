package locktest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keepwatch/keepwatch/keepalive/lock"
)

func TestCheck(t *testing.T) {
	// Each call takes one second from at, and each grant lasts for 100.
	op := func(at int64, kind Kind, owner string, token int64, outcome Outcome) Op {
		o := Op{Kind: kind, Owner: owner, Token: token, Outcome: outcome, Call: time.Unix(at, 0), Return: time.Unix(at+1, 0)}
		if outcome == OK || outcome == Held {
			o.Grant = lock.Grant{Claimant: lock.Claimant{Owner: owner}, Token: token, TTL: 100 * time.Second}
		}
		if outcome == Held {
			o.Owner = "refused"
		}
		return o
	}
	take := func(at int64, owner string, token int64) Op { return op(at, Acquire, owner, token, OK) }
	a := take(0, "a", 5)

	for name, c := range map[string]struct {
		valid bool
		ops   []Op
	}{
		"hand-over":              {true, []Op{a, take(10, "b", 6), op(10, Release, "a", 5, OK)}},
		"expiry":                 {true, []Op{a, take(100, "b", 6), op(110, Renew, "a", 5, Lost)}},
		"revoke":                 {true, []Op{a, op(10, Revoke, "a", 5, OK), op(20, Revoke, "", 0, NotHeld)}},
		"unknown release":        {true, []Op{a, op(10, Release, "a", 5, Unknown), op(20, Renew, "a", 5, OK), take(30, "b", 6)}},
		"unknown revoke":         {true, []Op{a, op(10, Revoke, "", 0, Unknown), take(30, "b", 6)}},
		"unknown acquire":        {true, []Op{op(0, Acquire, "a", 0, Unknown), op(10, Acquire, "a", 5, Held)}},
		"two holders":            {false, []Op{a, take(10, "b", 6)}},
		"token repeated":         {false, []Op{a, take(200, "b", 5)}},
		"early expiry":           {false, []Op{a, op(90, Renew, "a", 5, Lost)}},
		"heartbeat ignored":      {false, []Op{a, op(50, Renew, "a", 5, OK), take(120, "b", 6)}},
		"back from the dead":     {false, []Op{a, op(110, Renew, "a", 5, Lost), op(120, Renew, "a", 5, OK)}},
		"released by another":    {false, []Op{a, op(10, Release, "b", 5, OK)}},
		"refused while free":     {false, []Op{a, op(10, Release, "a", 5, OK), op(20, Acquire, "a", 5, Held)}},
		"granted unasked":        {false, []Op{op(10, Acquire, "a", 5, Held)}},
		"unknown, but too late":  {false, []Op{a, take(10, "b", 6), op(20, Release, "a", 5, Unknown)}},
		"unknown, but not yours": {false, []Op{a, op(10, Release, "b", 5, Unknown), take(20, "b", 6)}},
		"one revoke, two ends":   {false, []Op{a, op(10, Revoke, "", 0, Unknown), take(20, "b", 6), take(30, "c", 7)}},
	} {
		var h History
		for _, op := range c.ops {
			h.Add(op)
		}
		if c.valid {
			assert.NoError(t, h.Check(), name)
		} else {
			assert.ErrorContains(t, h.Check(), "no correct lock", name)
		}
	}
}
