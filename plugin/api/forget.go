package api

import (
	"context"
	"math"
	"net/http"
	"time"

	"github.com/keepwatch/keepwatch/plugin"
)

type selection struct {
	Pattern   string `json:"pattern,omitempty"`
	Group     string `json:"group,omitempty"`
	OlderThan int64  `json:"older_than_ms,omitempty"`
	DryRun    bool   `json:"dry_run,omitempty"`
}

// A ForgetResult is a [plugin.ForgetResult] of a bounded size.
type ForgetResult struct {
	Forgotten int      `json:"forgotten"`
	ClientIDs []string `json:"client_ids"` // the first of those, up to 1000
	Connected int      `json:"connected"`
	Listed    int      `json:"listed"`
}

// ForgetAll takes a selection of devices out of presence.
func (c Client) ForgetAll(ctx context.Context, s plugin.Selection) (result ForgetResult, err error) {
	err = c.post(ctx, "forget-all", selection{s.Pattern, s.Group, int64(millis(s.OlderThan)), s.DryRun}, &result)
	return result, err
}

func (h *Handler) forgetAll(w http.ResponseWriter, r *http.Request) error {
	var body selection
	if err := readBody(w, r, &body); err != nil {
		return err
	}
	const maxAge = math.MaxInt64 / int64(time.Millisecond)
	if body.OlderThan < 0 || body.OlderThan > maxAge {
		return badRequest("older_than_ms must be from 1 to %d", maxAge)
	}
	s := plugin.Selection{Pattern: body.Pattern, Group: body.Group, OlderThan: time.Duration(body.OlderThan) * time.Millisecond, DryRun: body.DryRun}
	if err := s.Validate(); err != nil {
		return badRequest("%v", err)
	}
	done, err := h.operator(r).ForgetAll(r.Context(), s)
	if !s.DryRun {
		h.log.Info("forgot devices", "selection", s.String(), "count", len(done.Forgotten), "caller", CallerFrom(r.Context()).Name, "from", r.RemoteAddr)
	}
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, ForgetResult{len(done.Forgotten), firstIDs(done.Forgotten), done.Connected, done.Listed})
	return nil
}

// firstIDs returns as many ids as make a page.
func firstIDs(all []string) []string {
	ids, size := []string{}, 0
	for _, id := range all {
		if len(ids) == maxLimit || size > maxPageBytes {
			break
		}
		ids, size = append(ids, id), size+len(id)
	}
	return ids
}
