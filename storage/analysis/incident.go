package analysis

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// IncidentKind says what the devices of an incident had in common.
type IncidentKind string

// The kinds of incident.
const (
	IncidentGroup   IncidentKind = "group"   // devices of one group went silent together
	IncidentAddress IncidentKind = "address" // so did devices without a group, at one host
	IncidentStall   IncidentKind = "stall"   // the broker did not run for a while
	IncidentRestart IncidentKind = "restart" // it stopped in good order, and started again
	IncidentStop    IncidentKind = "stop"    // it stopped in good order, and has not started since
	IncidentCrash   IncidentKind = "crash"   // it died, and may have started again
)

// An Incident is one cause that struck many devices.
type Incident struct {
	Kind  IncidentKind
	Place string // the group or host; for a broker's own, its node, or "" if it was the only one

	// At is when the first of the devices was last heard or had its connection
	// closed, or when the broker went down.
	At time.Time
	// Spread is from At until the same befell the last of them. It is 0 for the
	// broker's own.
	Spread time.Duration
	// EndedAt is when the last of the devices came back, or the broker did. It is
	// zero until then.
	EndedAt time.Time

	Devices  int      // that went silent, or lost their connection with the broker
	Returned int      // of those, heard since
	Missing  []string // the first 100 of the others, by client id
}

// maxMissing is how many client ids an Incident names.
const maxMissing = 100

// minIncident devices make an incident. Two can be chance.
const minIncident = 3

// An IncidentQuery selects the incidents that touch a window.
type IncidentQuery struct {
	storage.Window     // by default the last 24 hours
	Limit          int // at most this many; 0 is all
}

// Incidents returns the incidents that match q, newest first: the devices that
// went silent in the window, and the broker's downtime that overlaps it.
func (a Audit) Incidents(ctx context.Context, q IncidentQuery) (all []Incident, err error) {
	defer a.source().Explain(&err, "incidents")
	in, err := resolve(q.Window, day)
	if err != nil {
		return nil, err
	}
	silences, err := a.silences(ctx, interval{in.from - horizon, in.to + horizon}, nil)
	if err != nil {
		return nil, err
	}
	runs, err := a.store.Runs(ctx)
	if err != nil {
		return nil, err
	}
	stalls, err := a.stalls(ctx, runs, in.from)
	if err != nil {
		return nil, err
	}
	for _, d := range append(ends(runs), stalls...) {
		retired := d.node != "" && d.to == forever // and the others have carried on
		if d.to < in.from || d.from > in.to || retired && d.from < in.from {
			continue
		}
		struck, err := a.struckBy(ctx, d, silences)
		if err != nil {
			return nil, err
		}
		inc := Incident{Kind: d.kind, Place: d.node, At: column.Instant(d.from)}
		inc.count(struck)
		if d.to != forever {
			inc.EndedAt = column.Instant(d.to)
		}
		all = append(all, inc)
	}

	byPlace := map[place][]silence{}
	for _, x := range silences {
		byPlace[x.place] = append(byPlace[x.place], x)
	}
	for p, silences := range byPlace {
		for _, group := range together(silences, minIncident) {
			began := onset(group)
			found := slices.MaxFunc(group, func(a, b silence) int { return cmp.Compare(a.to, b.to) }).to - jitter
			inc := Incident{Kind: p.kind, Place: p.name, At: column.Instant(began.from), Spread: began.length()}
			back := inc.count(group)
			if inc.Returned == inc.Devices {
				inc.EndedAt = column.Instant(back)
			}
			if inc.Devices >= minIncident && found >= in.from && began.from < in.to {
				all = append(all, inc)
			}
		}
	}
	slices.SortFunc(all, func(a, b Incident) int {
		return cmp.Or(b.At.Compare(a.At), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Place, b.Place))
	})
	return limited(all, q.Limit), nil
}

// count fills in who was struck, and returns when the last to come back did.
func (inc *Incident) count(struck []silence) (back int64) {
	latest := make(map[string]silence, len(struck))
	for _, x := range struck {
		if x.session >= latest[x.clientID].session {
			latest[x.clientID] = x
		}
	}
	for id, x := range latest {
		back = max(back, x.back)
		if x.back == 0 {
			inc.Missing = append(inc.Missing, id)
		}
	}
	inc.Devices, inc.Returned = len(latest), len(latest)-len(inc.Missing)
	slices.Sort(inc.Missing)
	inc.Missing = slices.Clone(limited(inc.Missing, maxMissing))
	return back
}

// struckBy returns the devices' sessions that ended with a run or, of the given
// silences, those that a stall fell into.
func (a Audit) struckBy(ctx context.Context, d downtime, silences []silence) (struck []silence, err error) {
	if d.kind == IncidentStall {
		for _, x := range silences {
			if (d.node == "" || x.run == d.run) && !x.place.sleepers && x.from < d.to && x.to-jitter >= d.from {
				struck = append(struck, x)
			}
		}
		return struck, nil
	}
	return stmt.Collect(stmt.Select(ctx, a.source(), scanSilence, `
		SELECT x.id, run_id, x.client_id, '', NULL, x.last_seen_at, x.last_seen_at, FALSE, `+nextConnection("x.id")+`
		FROM session_leases AS x
		WHERE (ended_at BETWEEN $1 AND $2 OR ended_at IS NULL)
			AND (run_id = $3 AND NOT tool AND coalesce(end_reason, 'broker_crash') IN ('shutdown', 'broker_crash')) IS TRUE`,
		column.FormatMilli(d.from-horizon), column.FormatMilli(min(d.to, d.from+horizon)+jitter), d.run))
}
