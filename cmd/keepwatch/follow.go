package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	followBacklog = 10
	followEvery   = 250 * time.Millisecond
)

// followTimeouts prints the latest timeouts and then each new one, until it is
// interrupted. It reads the audit, so it outlasts a restart of the broker.
func followTimeouts(cmd *cobra.Command, l *listing[storage.Timeout], q storage.TimeoutQuery) error {
	store, err := l.open(cmd)
	if err != nil {
		return err
	}
	defer store.Close()
	if !cmd.Flags().Changed("limit") && q.Since.IsZero() {
		l.limit = followBacklog
	}
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	var emit func([]storage.Timeout) error
	switch l.format {
	case formatJSON:
		emit = report.JSONLines(out, l.columns)
	case formatCSV:
		emit = report.CSVLines(out, l.columns)
	case formatTable:
		emit = report.TableLines(out, l.columns, func() int { return terminalWidth(out) })
	}
	if terminalWidth(cmd.ErrOrStderr()) > 0 {
		cmd.PrintErrln("Waiting for timeouts; Ctrl-C ends it.")
	}

	seen, err := followFrom(ctx, store, q, l.limit)
	for poll := time.Tick(followEvery); err == nil; {
		var caughtUp bool
		if seen, caughtUp, err = followOnce(ctx, store, q, seen, emit); caughtUp {
			err = await(ctx, poll)
		}
	}
	if ctx.Err() != nil {
		return nil // the only way to end it
	}
	return err
}

// followFrom returns the id after which the newest n timeouts that match q come,
// or all if n is 0.
func followFrom(ctx context.Context, store *storage.Store, q storage.TimeoutQuery, n int) (int64, error) {
	id, err := store.LastTimeoutID(ctx)
	if err != nil {
		return 0, err
	}
	q.Page = storage.Page{Before: id + 1, Limit: n}
	for t, err := range store.Timeouts(ctx, q) {
		if err != nil {
			return 0, err
		}
		id = t.ID - 1
	}
	return id, nil
}

// followOnce emits a batch of timeouts after seen, and returns where to go on.
// It holds no reader while emit waits for a slow pipe.
func followOnce(ctx context.Context, store *storage.Store, q storage.TimeoutQuery, seen int64, emit func([]storage.Timeout) error) (next int64, caughtUp bool, err error) {
	if next, err = store.LastTimeoutID(ctx); err != nil {
		return 0, false, err
	}
	q.Page = storage.Page{Before: next + 1, Limit: 1000}
	var batch []storage.Timeout
	for t, err := range store.TimeoutsAfter(ctx, seen, q) {
		if err != nil {
			return 0, false, err
		}
		batch = append(batch, t)
	}
	if caughtUp = len(batch) < q.Limit; !caughtUp {
		next = batch[len(batch)-1].ID
	}
	err = emit(batch)
	return next, caughtUp && err == nil, err
}
