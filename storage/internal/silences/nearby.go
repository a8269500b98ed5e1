package silences

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/keepwatch/keepwatch/internal/outage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
)

// Silences of one cause are noticed at different times, since keepalives and sleeps
// differ. These say how far from one of them the rest are looked for.
const (
	reachAwake  = 2 * 60 * minute
	reachAsleep = 25 * 60 * minute
)

func reach(p outage.Place) int64 {
	if p.Sleepers {
		return reachAsleep
	}
	return reachAwake
}

// Relevant returns the silences, noticed before until, that make up the incidents
// which had not ended at since. Among them is each [CutOff] whose device was missing then.
func (r Reader) Relevant(ctx context.Context, since, until int64) (Set, error) {
	missing, err := r.missing(ctx, since)
	if err != nil {
		return nil, err
	}
	found, err := r.Around(ctx, missing, since-reachAwake) // the rest are recent
	if err != nil {
		return nil, err
	}
	recent := func(x Record) bool { return x.Kind != CutOff && x.Noticed >= since-reach(x.Place) }
	for from, first := range map[source]int64{
		sessions: since - reachAwake, stranded: since - reachAwake, r.wakeUps(): since - reachAsleep, kept: since - reachAsleep,
	} {
		if err := r.readSpan(ctx, found, from, recent, span{first, until}); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// Around returns some silences together with those, noticed before until, that may
// have had the same cause as one of them.
func (r Reader) Around(ctx context.Context, some Set, until int64) (Set, error) {
	byPlace := map[outage.Place]spans{}
	byKey := map[string]spans{} // for the index of sessions
	var awake, asleep spans
	for _, x := range slices.SortedFunc(maps.Values(some), func(a, b Record) int { return cmp.Compare(a.Noticed, b.Noticed) }) {
		if x.Kind == CutOff {
			continue
		}
		near := span{x.Noticed - reach(x.Place), min(x.Noticed+reach(x.Place), until)}
		byPlace[x.Place] = byPlace[x.Place].add(near)
		if x.Place.Sleepers {
			asleep = asleep.add(near)
		} else {
			awake, byKey[placeKeyOf(x)] = awake.add(near), byKey[placeKeyOf(x)].add(near)
		}
	}
	found := maps.Clone(some)
	want := func(x Record) bool { return x.Kind != CutOff && byPlace[x.Place].contain(x.Noticed) }
	searches := map[source]spans{r.wakeUps(): asleep, sessions: awake, stranded: awake}
	if r.migrated {
		delete(searches, sessions)
		for key, all := range byKey {
			for _, s := range all {
				err := r.read(ctx, found, sessions, want, placeKey+" = $1 AND ended_at >= $2 AND ended_at < $3",
					key, column.FormatMilli(s.from), column.FormatMilli(s.to))
				if err != nil {
					return nil, err
				}
			}
		}
	}
	for from, all := range searches {
		for _, s := range all {
			if err := r.readSpan(ctx, found, from, want, s); err != nil {
				return nil, err
			}
		}
	}
	return found, r.readSpan(ctx, found, kept, want, slices.Concat(awake, asleep).hull())
}

func (r Reader) readSpan(ctx context.Context, into Set, from source, want func(Record) bool, s span) error {
	return r.read(ctx, into, from, want, from.noticed+" >= $1 AND "+from.noticed+" < $2", column.FormatMilli(s.from), column.FormatMilli(s.to))
}

// A span runs from one time up to, but excluding, another.
type span struct{ from, to int64 }

// spans are in order and apart.
type spans []span

// add takes a span that neither begins nor ends before any of all.
func (all spans) add(s span) spans {
	if last := len(all) - 1; last >= 0 && s.from <= all[last].to {
		all[last].to = s.to
		return all
	}
	return append(all, s)
}

func (all spans) contain(at int64) bool {
	i, _ := slices.BinarySearchFunc(all, at+1, func(s span, t int64) int { return cmp.Compare(s.to, t) })
	return i < len(all) && all[i].from <= at
}

func (all spans) hull() span {
	h := span{column.LastMilli, column.FirstMilli}
	for _, s := range all {
		h = span{min(h.from, s.from), max(h.to, s.to)}
	}
	return h
}
