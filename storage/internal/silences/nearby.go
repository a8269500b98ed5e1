package silences

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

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
	var old, recent Set
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		missing, err := r.missing(ctx, since)
		if err == nil {
			old, err = r.Around(ctx, missing, since-reachAwake) // the rest are recent
		}
		return err
	})
	both.Go(func() (err error) {
		awake, asleep := span{since - reachAwake, until}, span{since - reachAsleep, until}
		recent, err = r.read(ctx, func(x Record) bool { return x.Kind != CutOff && x.Noticed >= since-reach(x.Place) },
			sessions.during(awake), stranded.during(awake), r.wakeUps().during(asleep), kept.during(asleep))
		return err
	})
	if err := both.Wait(); err != nil {
		return nil, err
	}
	maps.Copy(recent, old)
	return recent, nil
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
	var searches []search
	for _, s := range asleep {
		searches = append(searches, r.wakeUps().during(s))
	}
	for _, s := range awake {
		searches = append(searches, stranded.during(s))
		if !r.migrated {
			searches = append(searches, sessions.during(s))
		}
	}
	if r.migrated {
		for key, all := range byKey {
			for _, s := range all {
				searches = append(searches, search{sessions, placeKey + " = $1 AND ended_at >= $2 AND ended_at < $3",
					[]any{key, column.FormatMilli(s.from), column.FormatMilli(s.to)}})
			}
		}
	}
	found, err := r.read(ctx, func(x Record) bool { return x.Kind != CutOff && byPlace[x.Place].contain(x.Noticed) },
		append(searches, kept.during(slices.Concat(awake, asleep).hull()))...)
	maps.Copy(found, some)
	return found, err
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
