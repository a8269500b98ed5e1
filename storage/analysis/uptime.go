package analysis

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// Uptime is how one device spent a window. Up, Sleeping, Down, BrokerDown, Muted
// and Unobserved add up to its length.
type Uptime struct {
	ClientID       string
	Name           string // in the inventory now
	Group          string // the last that it was in during the window
	storage.Window        // as it was resolved
	// PrunedBefore is zero unless the window reaches into pruned time, which ends here.
	PrunedBefore time.Time

	Up         time.Duration // connected
	Sleeping   time.Duration // away on schedule
	Down       time.Duration
	BrokerDown time.Duration
	Muted      time.Duration // whether it was up or down then
	Unobserved time.Duration // not in the fleet, or pruned

	// Uncertain is the part of Down from when the device was last heard until its
	// silence was noticed. It failed at some moment of that.
	Uncertain time.Duration

	Outages       int
	LongestOutage time.Duration // its part in the window, less the broker's downtime and muted time
}

// Observed returns the time for which the device's state is known, and was not muted.
func (u Uptime) Observed() time.Duration { return u.Up + u.Sleeping + u.Down }

// Share returns the part of the observed time, from 0 to 1, in which the device
// was up or sleeping. If none was observed, ok is false.
func (u Uptime) Share() (share float64, ok bool) { return shareOf(u.Up+u.Sleeping, u.Down) }

// BestShare is what Share would be if the device was up for all of the uncertain time.
func (u Uptime) BestShare() (share float64, ok bool) {
	return shareOf(u.Up+u.Sleeping+u.Uncertain, u.Down-u.Uncertain)
}

// A FleetQuery selects the devices of a [FleetUptime].
type FleetQuery struct {
	storage.Window        // by default the last 7 days
	Group          string // only the time that they spent in this group; "" is all
	Limit          int    // list at most this many devices; 0 is all
}

// FleetUptime is how the devices that were observed or muted in a window spent it.
type FleetUptime struct {
	storage.Window           // as it was resolved
	PrunedBefore   time.Time // as in [Uptime]

	// These cover all of the devices, whatever the limit.
	Devices    int
	Share      float64 // of their observed time together; 0 if there is none
	Outages    int
	BrokerDown time.Duration
	Total      Totals
	// Groups are by name, with the devices that have none last. A device that moved is
	// in each of its groups, and once in Total.
	Groups []GroupUptime

	Worst []Uptime // lowest share first, then most outages
}

// Uptime returns how a client spent a window, by default the last 7 days. It is given
// by its id or its name, as in [storage.Store.Resolve]. An unknown one gives an
// [*storage.UnknownDeviceError]. Time before its first session is unobserved.
func (a Audit) Uptime(ctx context.Context, idOrName string, w storage.Window) (_ Uptime, err error) {
	defer a.source().Explain(&err, "uptime")
	clientID, err := a.store.Resolve(ctx, idOrName)
	if err != nil {
		return Uptime{}, err
	}
	h, err := a.newHistory(ctx, w, 7*day)
	if err != nil {
		return Uptime{}, err
	}
	var t *tally
	err = h.follow(ctx, func() *track {
		t = h.newTally(clientID)
		return &t.track
	})
	if err == nil && t.lastID == 0 {
		_, _, err = a.identify(ctx, clientID)
	}
	if err != nil {
		return Uptime{}, err
	}
	found := []Uptime{t.uptime()}
	err = addNames(ctx, a, found, (*Uptime).device)
	return found[0], err
}

// FleetUptime returns the uptime of the devices that were in the fleet during a
// window, whatever has become of them since. An unknown group is an error; see
// [storage.Store.CheckGroup].
func (a Audit) FleetUptime(ctx context.Context, q FleetQuery) (_ FleetUptime, err error) {
	defer a.source().Explain(&err, "the fleet's uptime")
	h, err := a.newHistory(ctx, q.Window, 7*day)
	if err != nil {
		return FleetUptime{}, err
	}
	h.only = q.Group
	tallies, err := h.followFleet(ctx)
	if err != nil {
		return FleetUptime{}, err
	}
	tallies = slices.DeleteFunc(tallies, func(t *tally) bool { return !t.all.counts() })
	if len(tallies) == 0 {
		if err := a.store.CheckGroup(ctx, q.Group); err != nil {
			return FleetUptime{}, err
		}
	}
	f := FleetUptime{Window: h.asked.window(), PrunedBefore: h.pruned, Groups: byGroup(tallies), Worst: worst(tallies, q.Limit)}
	for _, d := range h.down {
		f.BrokerDown += d.length()
	}
	for _, t := range tallies {
		f.Total.add(&t.all)
	}
	f.Devices, f.Outages = f.Total.Devices, f.Total.Outages
	f.Share, _ = f.Total.Share()
	return f, addNames(ctx, a, f.Worst, (*Uptime).device)
}

// worst returns the uptimes of the n worst of tallies, or of all if n is 0.
func worst(tallies []*tally, n int) (uptimes []Uptime) {
	type rank struct {
		share float64
		*tally
	}
	ranks := make([]rank, len(tallies))
	for i, t := range tallies {
		share, observed := shareOf(t.all.up+t.all.sleeping, t.all.down)
		if !observed { // it was muted throughout, and so comes last
			share = math.Inf(1)
		}
		ranks[i] = rank{share, t}
	}
	slices.SortFunc(ranks, func(a, b rank) int {
		if a.share != b.share {
			return cmp.Compare(a.share, b.share)
		}
		return cmp.Or(b.all.outages-a.all.outages, cmp.Compare(a.clientID, b.clientID))
	})
	for _, r := range limited(ranks, n) {
		uptimes = append(uptimes, r.uptime())
	}
	return uptimes
}

// limited returns the first n of all, or all if n is 0.
func limited[T any](all []T, n int) []T {
	if n > 0 && n < len(all) {
		return all[:n]
	}
	return all
}
