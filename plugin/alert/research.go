package alert

import (
	"context"
	"errors"
	"time"

	"github.com/keepwatch/keepwatch/storage/analysis"
)

// This file asks the audit for what no event tells: which incidents operators have closed,
// and which brokers have crashed. It does so only when one of them may have changed.

const (
	// briefingTimeout is how long an audit that does not answer can hold alerts back.
	briefingTimeout = 2 * time.Second
	researchTimeout = time.Minute
	researchRetry   = 5 * time.Second
)

// askAudit needs no mutex.
func (a *Alerter) askAudit() {
	select {
	case a.research <- struct{}{}:
	default:
	}
}

// doResearch runs without the mutex, until the term ends.
func (t *term) doResearch() {
	var retry <-chan time.Time
	for {
		select {
		case <-t.research:
		case <-retry:
		case <-t.ctx.Done():
			return
		}
		retry = nil
		if err := t.researchOnce(); err != nil {
			t.log.Debug("cannot read closed incidents and crashes; will try again", "err", err)
			retry = time.After(researchRetry)
		}
	}
}

func (t *term) researchOnce() error {
	var configured int
	var hasDesks bool
	t.locked(func() { configured, hasDesks = t.configured, len(t.desks) > 0 })
	proceed := func() { t.locked(func() { t.briefed = max(t.briefed, configured) }) }
	defer proceed()
	if t.store == nil || !hasDesks {
		return nil
	}
	defer time.AfterFunc(briefingTimeout, proceed).Stop()
	ctx, cancel := context.WithTimeout(t.ctx, researchTimeout)
	defer cancel()
	return errors.Join(t.findClosures(ctx), t.findCrashes(ctx))
}

// findClosures dismisses the absences that belong to closed incidents. It takes the mutex itself.
func (t *term) findClosures(ctx context.Context) error {
	var oldest time.Time
	t.locked(func() {
		for _, d := range t.desks {
			if since := d.OldestAbsence(); !since.IsZero() && (oldest.IsZero() || since.Before(oldest)) {
				oldest = since
			}
		}
	})
	if oldest.IsZero() {
		return nil
	}
	ids, err := t.store.ClosedIncidents(ctx, oldest)
	for _, id := range ids {
		closed, err := analysis.Of(t.store).Incident(ctx, id)
		if errors.Is(err, analysis.ErrUnknownIncident) {
			continue
		}
		if err != nil {
			return err
		}
		var missing []string
		for _, d := range closed.Struck {
			if d.Fate == analysis.FateMissing {
				missing = append(missing, d.ClientID)
			}
		}
		t.locked(func() {
			for _, d := range t.desks {
				d.Dismiss(missing, closed.EndedAt, t.now())
			}
		})
	}
	return err
}
