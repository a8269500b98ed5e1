// Package outage decides which silences had one cause. It reads no clock and no
// database, so the rule is the same for the audit's history and for live events.
// Times are Unix milliseconds.
package outage

import (
	"cmp"
	"net"
	"slices"
)

const (
	// Jitter is how far apart one cause can close connections.
	Jitter = 2000

	// MinDevices make an incident. Two can be chance.
	MinDevices = 3
)

// A Silence is a device that fell silent or lost its connection.
type Silence struct {
	Session  int64 // that it ended, followed or interrupted
	ClientID string
	Place    Place

	Heard   int64 // for the last time
	Noticed int64 // not before Heard
	Closed  bool  // it was noticed because the connection was closed or reset
}

// began returns when the device was last heard, or its connection was closed.
func (x Silence) began() int64 {
	if x.Closed {
		return x.Noticed
	}
	return x.Heard
}

// Earliest returns the earliest time at which its cause can lie.
func (x Silence) Earliest() int64 {
	if x.Closed {
		return max(x.Heard, x.Noticed-Jitter)
	}
	return x.Heard
}

func (x Silence) latest() int64 { return x.Noticed + Jitter }

// Overlaps reports whether one instant explains both silences.
func (x Silence) Overlaps(y Silence) bool {
	return x.Earliest() <= y.latest() && y.Earliest() <= x.latest()
}

// A Place is what devices can have in common: a group, or else a host.
type Place struct {
	Group, Host string // one of them is ""
	// Sleepers that missed a wake-up are apart from the rest, since their silences
	// are so long that they would overlap any.
	Sleepers bool
}

// PlaceOf returns the place of a device with a group, which may be "", and a remote address.
func PlaceOf(group, addr string) Place {
	if group != "" {
		return Place{Group: group}
	}
	if host, _, err := net.SplitHostPort(addr); err == nil {
		addr = host
	}
	return Place{Host: addr}
}

// Find returns the outages of at least atLeast devices, in no order. An outage is the
// silences of one place that one instant explains, in the order in which they were
// noticed. The instant that explains most is taken first, so a stray silence cannot
// split an outage, nor a trickle of them add up to one.
func Find(silences []Silence, atLeast int) (outages [][]Silence) {
	byPlace := map[Place][]Silence{}
	for _, x := range silences {
		byPlace[x.Place] = append(byPlace[x.Place], x)
	}
	for _, here := range byPlace {
		slices.SortFunc(here, func(a, b Silence) int {
			return cmp.Or(cmp.Compare(a.Earliest(), b.Earliest()), cmp.Compare(a.Session, b.Session))
		})
		// Parting them where none overlap keeps an outage from depending on distant silences.
		for len(here) > 0 {
			n, reach := 1, here[0].latest()
			for ; n < len(here) && here[n].Earliest() <= reach; n++ {
				reach = max(reach, here[n].latest())
			}
			outages, here = appendOutages(outages, here[:n], atLeast), here[n:]
		}
	}
	return outages
}

// appendOutages takes silences of one place, by their earliest cause.
func appendOutages(outages [][]Silence, silences []Silence, atLeast int) [][]Silence {
	if len(silences) < atLeast {
		return outages
	}
	best, most := busiest(silences)
	if most < atLeast {
		return outages
	}
	var before, outage []Silence
	devices := map[string]bool{}
	for _, x := range silences[:best+1] {
		if x.latest() < silences[best].Earliest() {
			before = append(before, x)
		} else {
			outage, devices[x.ClientID] = append(outage, x), true
		}
	}
	if len(devices) >= atLeast {
		slices.SortFunc(outage, func(a, b Silence) int {
			return cmp.Or(cmp.Compare(a.Noticed, b.Noticed), cmp.Compare(a.Session, b.Session))
		})
		outages = append(outages, outage)
	}
	return appendOutages(appendOutages(outages, before, atLeast), silences[best+1:], atLeast)
}

// busiest returns the silence whose earliest cause explains the most, and how many.
func busiest(silences []Silence) (best, most int) {
	ends := make([]int64, len(silences))
	for i, x := range silences {
		ends[i] = x.latest()
	}
	slices.Sort(ends)

	// Of equals, the one nearest the middle keeps the recursion shallow.
	offCentre := func(i int) int { return max(i, len(silences)-i) }
	ended := 0
	for i, x := range silences {
		for ends[ended] < x.Earliest() {
			ended++
		}
		if n := i + 1 - ended; n > most || n == most && offCentre(i) < offCentre(best) {
			best, most = i, n
		}
	}
	return best, most
}

// Onset returns when the first and the last silence of an outage began.
func Onset(outage []Silence) (first, last int64) {
	byBeginning := func(a, b Silence) int { return cmp.Compare(a.began(), b.began()) }
	return slices.MinFunc(outage, byBeginning).began(), slices.MaxFunc(outage, byBeginning).began()
}
