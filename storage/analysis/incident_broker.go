package analysis

import (
	"cmp"
	"context"
	"slices"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/silences"
)

// downtimes returns those that the view knows of. Of stalls, it returns only the ones
// that reach since.
func (v *incidentView) downtimes(ctx context.Context, since int64) ([]downtime, error) {
	runs, err := v.audit.store.Runs(ctx)
	if err != nil {
		return nil, err
	}
	stalls, err := v.audit.stalls(ctx, runs, since)
	all := slices.DeleteFunc(append(ends(runs), stalls...), func(d downtime) bool { return d.from >= v.until })
	for i := range all {
		if all[i].to >= v.until {
			all[i].to = forever
		}
	}
	return all, err
}

// ofBrokers returns the brokers' own incidents that may not have ended at since, given
// the silences that are relevant from then on.
func (v *incidentView) ofBrokers(ctx context.Context, found silences.Set, since int64) (reports []IncidentReport, _ error) {
	all, err := v.downtimes(ctx, since)
	if err != nil {
		return nil, err
	}
	waiting := found.RunsCutOff()
	for _, d := range all {
		if d.to < since || d.retired() && d.from < since && d.closedOut && !waiting[d.run] {
			continue
		}
		r, err := v.ofDowntime(ctx, d, found)
		if err != nil {
			return nil, err
		}
		reports = append(reports, r)
	}
	return reports, nil
}

// findDowntime returns the broker's own incident with an id, or else one without.
func (v *incidentView) findDowntime(ctx context.Context, id string) (IncidentReport, error) {
	all, err := v.downtimes(ctx, column.FirstMilli)
	i := slices.IndexFunc(all, func(d downtime) bool { return d.id == id })
	if i < 0 {
		return IncidentReport{}, err
	}
	var found silences.Set
	if d := all[i]; d.kind == IncidentStall {
		found, err = v.Relevant(ctx, d.from, min(d.to+day.Milliseconds(), v.until))
		if err != nil {
			return IncidentReport{}, err
		}
	}
	return v.ofDowntime(ctx, all[i], found)
}

// ofDowntime returns the incident of d. The devices of a stall are among found.
func (v *incidentView) ofDowntime(ctx context.Context, d downtime, found silences.Set) (r IncidentReport, err error) {
	if d.kind != IncidentStall {
		found, err = v.CutOffBy(ctx, d.run, d.from)
		if err != nil {
			return r, err
		}
	}
	var struck []silences.Record
	for _, x := range found {
		if d.kind != IncidentStall || d.spans(x) {
			struck = append(struck, x)
		}
	}
	slices.SortFunc(struck, func(a, b silences.Record) int { return cmp.Compare(a.ClientID, b.ClientID) }) // as the indexes are
	if err := v.Follow(ctx, struck); err != nil {
		return r, err
	}

	r.Incident = Incident{ID: d.id, Kind: d.kind, Place: d.node, At: column.Instant(d.from)}
	resolved := v.tally(&r, struck)
	switch {
	case d.retired():
		v.end(&r, resolved, "")
	case d.to != forever:
		r.ResumedAt = column.Instant(d.to)
		v.end(&r, d.to, "")
		if r.Kind == IncidentStop {
			r.Kind = IncidentRestart
		}
	}
	v.applyClosure(&r, d.id)
	return r, nil
}
