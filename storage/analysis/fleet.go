package analysis

import (
	"context"
	"iter"
	"strings"
	"sync"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// lookupBatch is how many sessions find their tallies in one loop. In a large
// fleet each of those misses the processor's cache, and so the waits overlap.
const lookupBatch = 128

// followFleet returns the tallies of all clients that may have been in the fleet in
// the window. They are what [history.follow] gives, but read in one pass.
func (h *history) followFleet(ctx context.Context) ([]*tally, error) {
	changes, err := h.readChanges(ctx, stmt.Filter{})
	if err != nil {
		return nil, err
	}
	late, err := h.readLateWakes(ctx, stmt.Filter{})
	if err != nil {
		return nil, err
	}
	present, err := stmt.Collect(stmt.Select(ctx, h.audit.source(), stmt.ScanOne[string], `SELECT client_id FROM device_states`))
	if err != nil {
		return nil, err
	}
	all, byID := make([]*tally, 0, len(present)), make(map[string]*tally, len(present))
	enrol := func(clientID string, absent bool) *tally {
		t := h.newTally(clientID)
		t.changes, t.late, t.absent = changes[clientID], late[clientID], absent
		byID[clientID], all = t, append(all, t)
		return t
	}
	for _, id := range present {
		enrol(id, false)
	}
	for id, its := range changes {
		if byID[id] == nil && its[len(its)-1].at > h.from {
			enrol(id, true)
		}
	}

	var found [lookupBatch]*tally
	for stays, err := range stmt.Batches(h.staysInWindow(ctx), lookupBatch) {
		if err != nil {
			return nil, err
		}
		for i := range stays {
			found[i] = byID[stays[i].clientID]
		}
		for i, s := range stays {
			t := found[i]
			if t == nil {
				t = byID[s.clientID] // which an earlier one of this batch may have enrolled
			}
			if t == nil && s.tool {
				continue
			}
			if t == nil {
				t = enrol(strings.Clone(s.clientID), len(present)+len(changes) > 0)
			}
			if err := t.add(ctx, s); err != nil {
				return nil, err
			}
		}
	}
	tracks := make([]*track, len(all))
	for i, t := range all {
		tracks[i] = &t.track
	}
	return all, h.complete(ctx, tracks)
}

// staysInWindow returns the sessions that were open in the window, newest first. It
// reads several blocks of them at once.
func (h *history) staysInWindow(ctx context.Context) iter.Seq2[stay, error] {
	source, since, until := h.audit.source(), column.Instant(h.from), column.Instant(h.reach())
	return func(yield func(stay, error) bool) {
		blocks, err := source.Blocks(ctx, since, until, "", 0)
		if err != nil {
			yield(stay{}, err)
			return
		}
		var readers sync.WaitGroup
		defer readers.Wait()
		results := make([]chan iter.Seq2[stay, error], len(blocks))
		started, ahead := 0, stmt.Readers
		for i := range blocks {
			for ; started < min(i+1+ahead, len(blocks)); started++ {
				block, result := blocks[started], make(chan iter.Seq2[stay, error], 1)
				results[started] = result
				readers.Go(func() {
					f := source.Filter("session_leases", 0, 0)
					block.Narrow(ctx, f, since)
					f.Check("(ended_at >= %s OR ended_at IS NULL) AND connected_at < %s", column.FormatTime(since), column.FormatTime(until))
					result <- h.audit.stays(ctx, f)
				})
			}
			for s, err := range <-results[i] {
				if !yield(s, err) || err != nil {
					return
				}
			}
		}
	}
}
