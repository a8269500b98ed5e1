package storage

import (
	"context"
	"iter"
)

func (s *Store) knownIDs(ctx context.Context) iter.Seq2[string, error] {
	return selectRows(ctx, s, scanText, `SELECT client_id FROM device_states`)
}

// fleet returns the tracks of all devices, or those of a group.
func (h *history) fleet(ctx context.Context, group string) (all []*track, err error) {
	ids, err := gather(h.store.knownIDs(ctx))
	if err == nil && len(ids) == 0 {
		ids, err = gather(selectRows(ctx, h.store, scanText, `SELECT DISTINCT client_id FROM session_leases`))
	}
	for _, id := range ids {
		t, err := h.track(ctx, id)
		if err != nil {
			return nil, err
		}
		if group == "" || t.group == group {
			all = append(all, t)
		}
	}
	return all, err
}
