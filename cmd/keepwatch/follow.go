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
	followBatch   = 1000
	followTimeout = time.Minute // a link that is cut gives no error
	followEvery   = 250 * time.Millisecond
)

// followTimeouts prints the latest timeouts and then each new one, until it is
// interrupted. It reads the audit, so it outlasts a restart of the broker, and it
// waits out one of PostgreSQL.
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
	for poll, away := time.Tick(followEvery), false; err == nil; {
		batch, next, failed := readAfter(ctx, store, q, seen)
		switch {
		case failed == nil:
			seen, err = next, emit(batch) // with no reader held, since a pipe can be slow
		case !store.Shared() || ctx.Err() != nil:
			err = failed
		case !away:
			say(cmd.ErrOrStderr(), "Trying again until the database is back: %v", failed)
		}
		away = failed != nil
		if err == nil && len(batch) < followBatch {
			select {
			case <-poll:
			case <-ctx.Done():
				err = ctx.Err()
			}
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

// readAfter returns a batch of timeouts after seen, and where to go on.
func readAfter(ctx context.Context, store *storage.Store, q storage.TimeoutQuery, seen int64) (batch []storage.Timeout, next int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, followTimeout)
	defer cancel()
	next, err = store.LastTimeoutID(ctx)
	if err != nil {
		return nil, 0, err
	}
	q.Page = storage.Page{Before: next + 1, Limit: followBatch}
	for t, err := range store.TimeoutsAfter(ctx, seen, q) {
		if err != nil {
			return nil, 0, err
		}
		batch = append(batch, t)
	}
	if len(batch) == followBatch {
		next = batch[len(batch)-1].ID
	}
	return batch, next, nil
}
