package analysis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/internal/outage"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
)

// Errors about one incident.
var (
	ErrUnknownIncident = errors.New("not a known incident")
	ErrIncidentEnded   = errors.New("has already ended")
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
	IncidentRestore IncidentKind = "restore" // the audit is from a backup, and lacks what followed that
)

// An Incident is one cause that struck many devices.
type Incident struct {
	// ID is the id of the session whose silence was noticed first or, for the broker's
	// own, "run-" or "stall-" and the id of that record.
	ID    string
	Kind  IncidentKind
	Place string // the group or host; for a broker's own, its node, or "" if it was the only one

	// At is when the first of the devices was last heard or had its connection
	// closed, or when the broker went down.
	At time.Time
	// Spread is from At until the same befell the last of them. It is 0 for the
	// broker's own.
	Spread time.Duration
	// ResumedAt is when the broker ran again, for its own. It is zero until then.
	ResumedAt time.Time
	// EndedAt is when no device was missing any more, or the broker ran again, or an
	// operator closed the incident. It is zero while the incident is open.
	EndedAt  time.Time
	ClosedBy string // that operator, if that is how it ended

	Devices   int      // that went silent, or lost their connection with the broker
	Returned  int      // of those, connected since
	Forgotten int      // of the rest, forgotten or ignored since
	Missing   []string // the first 100 of the others, by client id

	// Names are those that the inventory now gives to any of Missing, by client id.
	Names map[string]string
}

// Open reports whether the incident has not ended.
func (inc Incident) Open() bool { return inc.EndedAt.IsZero() }

// MissingCount returns how many of its devices are neither back nor forgotten.
func (inc Incident) MissingCount() int { return inc.Devices - inc.Returned - inc.Forgotten }

// An IncidentDevice is one device of an incident.
type IncidentDevice struct {
	ClientID   string
	Name       string // in the inventory now
	SessionID  int64  // the last before it went
	LastSeenAt time.Time
	Fate       Fate
	FateAt     time.Time // when it returned or was forgotten
}

// A Fate is what became of a device of an incident.
type Fate string

// The fates, in the order in which devices are listed.
const (
	FateMissing   Fate = "missing"
	FateForgotten Fate = "forgotten" // or ignored by a rule
	FateReturned  Fate = "returned"
)

// Fates lists every Fate.
func Fates() []Fate { return []Fate{FateMissing, FateForgotten, FateReturned} }

// An IncidentQuery selects the incidents that were open at any moment of a window.
type IncidentQuery struct {
	storage.Window        // by default the last 24 hours
	Group          string // only those of this group, and so none of the broker's own
	// OpenOnly keeps those that were open at the window's end, and puts first the
	// ones with the most devices missing.
	OpenOnly bool
	Limit    int // at most this many; 0 is all
}

// Incidents returns the incidents that match q: the open ones and then the rest, each
// newest first. An incident is as it stood at the window's end, so nothing that happens
// later changes the answer. See also [Audit.ListIncidents].
func (a Audit) Incidents(ctx context.Context, q IncidentQuery) (all []Incident, err error) {
	defer a.source().Explain(&err, "incidents")
	in, err := q.interval()
	if err != nil {
		return nil, err
	}
	if err := a.store.CheckGroup(ctx, q.Group); err != nil {
		return nil, err
	}
	v, err := a.viewAt(ctx, in.to)
	if err != nil {
		return nil, err
	}
	found, err := v.Relevant(ctx, in.from, in.to)
	if err != nil {
		return nil, err
	}
	outages := slices.DeleteFunc(found.Outages(outage.MinDevices), func(o []outage.Silence) bool {
		return q.Group != "" && o[0].Place.Group != q.Group
	})
	reports, err := v.ofOutages(ctx, found, outages)
	if err != nil {
		return nil, err
	}
	if q.Group == "" {
		own, err := v.ofBrokers(ctx, found, in.from)
		if err != nil {
			return nil, err
		}
		reports = append(reports, own...)
	}
	for _, r := range reports {
		if r.Open() || r.EndedAt.UnixMilli() >= in.from {
			all = append(all, r.Incident)
		}
	}
	slices.SortFunc(all, q.compare)
	all = limited(all, q.Limit)
	return all, a.nameMissing(ctx, all)
}

// An IncidentList is incidents, and whether they can be all.
type IncidentList struct {
	Incidents []Incident
	// PrunedBefore is set if the window begins before it, and so reaches into pruned time.
	PrunedBefore time.Time
}

// ListIncidents is [Audit.Incidents], and also says whether pruning may have taken some.
func (a Audit) ListIncidents(ctx context.Context, q IncidentQuery) (list IncidentList, err error) {
	list.Incidents, err = a.Incidents(ctx, q)
	if err != nil {
		return list, err
	}
	in, err := q.interval()
	if err != nil {
		return list, err
	}
	pruned, err := a.store.PrunedBefore(ctx)
	if !pruned.IsZero() && in.from < pruned.UnixMilli() {
		list.PrunedBefore = pruned
	}
	return list, err
}

// interval returns the time of which q must know.
func (q IncidentQuery) interval() (interval, error) {
	in, err := resolve(q.Window, day)
	if q.Until.IsZero() {
		in.to++ // the present includes this millisecond
	}
	if q.OpenOnly {
		in.from = in.to
	}
	return in, err
}

// compare puts open incidents first, so that no limit hides one behind those that have ended.
func (q IncidentQuery) compare(a, b Incident) int {
	rank := func(inc Incident) int {
		switch {
		case q.OpenOnly:
			return inc.MissingCount()
		case inc.Open():
			return 1
		}
		return 0
	}
	return cmp.Or(rank(b)-rank(a), b.At.Compare(a.At), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Place, b.Place), cmp.Compare(a.ID, b.ID))
}

// An IncidentReport is an incident with all its devices, by fate and then by client id.
type IncidentReport struct {
	Incident
	Struck []IncidentDevice
}

// Incident returns one incident as it stands now, or an error that wraps
// [ErrUnknownIncident]. The id of any session that went silent in it will do.
func (a Audit) Incident(ctx context.Context, id string) (IncidentReport, error) {
	r, err := a.findIncident(ctx, id)
	if err == nil && r.ID == "" {
		err = fmt.Errorf("%s is %w", wording.Quote(id), ErrUnknownIncident)
	}
	if err == nil {
		err = a.nameStruck(ctx, &r)
	}
	return r, err
}

// CloseIncident ends an open incident, and records who did. Its devices keep their
// states. The error may wrap [ErrUnknownIncident] or [ErrIncidentEnded].
func (a Audit) CloseIncident(ctx context.Context, id, by string) error {
	r, err := a.Incident(ctx, id)
	if err != nil {
		return err
	}
	if !r.Open() {
		return fmt.Errorf("incident %s %w", id, ErrIncidentEnded)
	}
	return a.store.RecordClosure(ctx, id, by, time.Now())
}
