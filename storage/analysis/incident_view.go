package analysis

import (
	"cmp"
	"context"
	"database/sql"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/internal/outage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/silences"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// maxMissing is how many client ids an Incident names.
const maxMissing = 100

// An incidentView sees the audit as it stood at one time.
type incidentView struct {
	silences.Reader
	audit    Audit
	until    int64              // it knows what happened before this
	closures map[string]closure // by the id that the operator gave
}

type closure struct {
	id, by string
	at     int64
}

func (a Audit) viewAt(ctx context.Context, until int64) (*incidentView, error) {
	reader, err := silences.NewReader(ctx, a.source(), until)
	if err != nil {
		return nil, err
	}
	v := &incidentView{reader, a, until, map[string]closure{}}
	migrated, err := a.source().Has(ctx, 2)
	if !migrated {
		return v, err
	}
	scan := func(rows *sql.Rows) (c closure, err error) {
		err = rows.Scan(&c.id, &c.by, column.UnixMilli(&c.at))
		return c, err
	}
	for c, err := range stmt.Select(ctx, a.source(), scan,
		`SELECT incident, closed_by, closed_at FROM incident_closures WHERE closed_at < $1`, column.FormatMilli(until)) {
		if err != nil {
			return nil, err
		}
		v.closures[c.id] = c
	}
	return v, nil
}

// findIncident returns the incident with an id, or else one without.
func (a Audit) findIncident(ctx context.Context, id string) (_ IncidentReport, err error) {
	defer a.source().Explain(&err, "an incident")
	v, err := a.viewAt(ctx, time.Now().UnixMilli()+1)
	if err != nil {
		return IncidentReport{}, err
	}
	var key silences.Key
	session, missed, _ := strings.Cut(id, "-")
	key.Session, _ = strconv.ParseInt(session, 10, 64)
	key.Missed, _ = strconv.ParseInt(missed, 10, 64)
	if id != keyText(key) {
		return v.findDowntime(ctx, id)
	}
	found, its, err := v.outageWith(ctx, key, outage.MinDevices)
	if its == nil {
		return IncidentReport{}, err
	}
	reports, err := v.ofOutages(ctx, found, [][]outage.Silence{its})
	if err != nil {
		return IncidentReport{}, err
	}
	return reports[0], nil
}

// keyText is the id of an incident that begins with a silence.
func keyText(key silences.Key) string {
	text := strconv.FormatInt(key.Session, 10)
	if key.Missed != 0 {
		text += "-" + strconv.FormatInt(key.Missed, 10)
	}
	return text
}

// outageWith returns the outage that a silence is in, if any, and its records. A key that
// has only a session stands for the latest silence of that.
func (v *incidentView) outageWith(ctx context.Context, key silences.Key, atLeast int) (found silences.Set, its []outage.Silence, err error) {
	known, err := v.Of(ctx, key.Session)
	maps.DeleteFunc(known, func(k silences.Key, x silences.Record) bool {
		return x.Noticed >= v.until || key.Missed != 0 && k != key
	})
	if err != nil || len(known) == 0 {
		return nil, nil, err
	}
	latest := slices.MaxFunc(slices.Collect(maps.Values(known)), func(a, b silences.Record) int { return cmp.Compare(a.Noticed, b.Noticed) })
	for range 2 { // the second round looks around the others too
		found, err = v.Around(ctx, known, v.until)
		if err != nil {
			return nil, nil, err
		}
		outages := found.Outages(atLeast)
		i := slices.IndexFunc(outages, func(o []outage.Silence) bool {
			return slices.ContainsFunc(o, func(x outage.Silence) bool { return silences.KeyOf(x) == silences.KeyOf(latest.Silence) })
		})
		if i < 0 {
			return nil, nil, nil
		}
		its = outages[i]
		for _, x := range its {
			known[silences.KeyOf(x)] = found[silences.KeyOf(x)]
		}
	}
	return found, its, nil
}

// outageOf returns the other devices that went silent together with a session, as far
// as that was known at a time. It returns nil if there were none.
func (a Audit) outageOf(ctx context.Context, session int64, asOf time.Time) (*CorrelatedOutage, error) {
	v, err := a.viewAt(ctx, asOf.UnixMilli()+1)
	if err != nil {
		return nil, err
	}
	_, its, err := v.outageWith(ctx, silences.Key{Session: session}, 2)
	if its == nil {
		return nil, err
	}
	inc, devices := incidentOf(its), map[string]bool{}
	for _, x := range its {
		devices[x.ClientID] = true
	}
	return &CorrelatedOutage{Kind: inc.Kind, Place: inc.Place, Others: len(devices) - 1, Spread: inc.Spread}, nil
}

// incidentOf returns how an outage began.
func incidentOf(o []outage.Silence) Incident {
	first, last := outage.Onset(o)
	inc := Incident{
		ID: keyText(silences.KeyOf(o[0])), Kind: IncidentGroup, Place: o[0].Place.Group,
		At: column.Instant(first), Spread: interval{first, last}.length(),
	}
	if inc.Place == "" {
		inc.Kind, inc.Place = IncidentAddress, o[0].Place.Host
	}
	return inc
}

// ofOutages returns the incident of each outage, whose records are in found.
func (v *incidentView) ofOutages(ctx context.Context, found silences.Set, outages [][]outage.Silence) ([]IncidentReport, error) {
	var records []silences.Record
	for _, x := range slices.Concat(outages...) {
		records = append(records, found[silences.KeyOf(x)])
	}
	if err := v.Follow(ctx, records); err != nil {
		return nil, err
	}
	reports := make([]IncidentReport, len(outages))
	for i, o := range outages {
		r := &reports[i]
		r.Incident = incidentOf(o)
		v.end(r, v.tally(r, records[:len(o)]), "")
		for _, x := range o {
			v.applyClosure(r, keyText(silences.KeyOf(x)))
		}
		records = records[len(o):]
	}
	return reports, nil
}

// tally fills in the devices of r from records that have been followed. It returns
// when the last of them stopped being missing, which may be forever.
func (v *incidentView) tally(r *IncidentReport, records []silences.Record) (resolved int64) {
	latest := make(map[string]silences.Record, len(records))
	for _, x := range records {
		if last := latest[x.ClientID]; x.Session > last.Session || x.Session == last.Session && x.Noticed > last.Noticed {
			latest[x.ClientID] = x
		}
	}
	happened := func(at int64) bool { return at != 0 && at < v.until }
	resolved, r.Devices = r.At.UnixMilli(), len(latest)
	for _, id := range slices.Sorted(maps.Keys(latest)) {
		x := latest[id]
		d := IncidentDevice{ClientID: id, SessionID: x.Session, LastSeenAt: column.Instant(x.Heard), Fate: FateMissing}
		switch {
		case happened(x.Back):
			d.Fate, d.FateAt = FateReturned, column.Instant(x.Back)
			r.Returned++
		case happened(x.Left):
			d.Fate, d.FateAt = FateForgotten, column.Instant(x.Left)
			r.Forgotten++
		case len(r.Missing) < maxMissing:
			r.Missing = append(r.Missing, id)
		}
		r.Struck, resolved = append(r.Struck, d), max(resolved, x.Resolved())
	}
	order := Fates()
	slices.SortStableFunc(r.Struck, func(a, b IncidentDevice) int {
		return cmp.Compare(slices.Index(order, a.Fate), slices.Index(order, b.Fate))
	})
	return resolved
}

// end ends r at a time, unless that is yet to come or r has ended earlier.
func (v *incidentView) end(r *IncidentReport, at int64, closedBy string) {
	if at < v.until && (r.Open() || at < r.EndedAt.UnixMilli()) {
		r.EndedAt, r.ClosedBy = column.Instant(at), closedBy
	}
}

// applyClosure ends r if it was closed under an id.
func (v *incidentView) applyClosure(r *IncidentReport, id string) {
	if c, ok := v.closures[id]; ok {
		v.end(r, c.at, c.by)
	}
}
