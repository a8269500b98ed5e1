package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

const timeHelp = `A TIME is how long ago (90m, 7d, 1d12h), a date (2027-01-02), a date and time
("2027-01-02 15:04:05") or RFC 3339. Without a zone it is UTC, as is all output.`

func timeoutsCommand() *cobra.Command {
	var (
		l listing[storage.Timeout]
		q storage.TimeoutQuery
	)
	cmd := &cobra.Command{
		Use:     "timeouts",
		Short:   "List silences that outlasted their limit",
		Long:    "List silences that outlasted their limit, newest first.\n\n" + timeHelp,
		Example: "  keepwatch timeouts --since 1h\n  keepwatch timeouts --client gw-07 --format csv",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return l.print(cmd, timeoutColumns, func(ctx context.Context, s *storage.Store, p storage.Page) report.Rows[storage.Timeout] {
				q.ClientID, q.Since, q.Until, q.Page = l.client, l.since, l.until, p
				return s.Timeouts(ctx, q)
			})
		},
	}
	l.addFlags(cmd)
	choiceFlag(cmd, &q.Kind, "kind", "only this `KIND`", storage.TimeoutKinds())
	return cmd
}

func sessionsCommand() *cobra.Command {
	var (
		l listing[storage.Session]
		q storage.SessionQuery
	)
	cmd := &cobra.Command{
		Use:   "sessions",
		Short: "List connections and why each ended",
		Long: "List connections and why each ended, newest first. A session matches a time\n" +
			"range if it was open at any moment of it.\n\n" + timeHelp,
		Example: "  keepwatch sessions --open\n  keepwatch sessions --reason taken_over --since 7d",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return l.print(cmd, sessionColumns, func(ctx context.Context, s *storage.Store, p storage.Page) report.Rows[storage.Session] {
				q.ClientID, q.Since, q.Until, q.Page = l.client, l.since, l.until, p
				return s.Sessions(ctx, q)
			})
		},
	}
	l.addFlags(cmd)
	choiceFlag(cmd, &q.Reason, "reason", "only this end `REASON`", storage.EndReasons())
	cmd.Flags().BoolVar(&q.OpenOnly, "open", false, "only sessions that have not ended")
	cmd.MarkFlagsMutuallyExclusive("reason", "open")
	return cmd
}

type format string

const (
	formatTable format = "table"
	formatJSON  format = "json"
	formatCSV   format = "csv"
)

// tableLimit is how many rows a table shows unless told otherwise.
const tableLimit = 50

// A listing holds the flags that every command that lists records has.
type listing[T any] struct {
	db           string
	client       string
	since, until time.Time
	limit        int
	format       format
}

func (l *listing[T]) addFlags(cmd *cobra.Command) {
	l.format = formatTable
	dbFlag(cmd, &l.db)
	cmd.Flags().StringVar(&l.client, "client", "", "only the device with exactly this client `ID`")
	timeFlag(cmd, &l.since, "since", "only from this `TIME` on")
	timeFlag(cmd, &l.until, "until", "only before this `TIME`")
	parsedFlag(cmd, &l.limit, "limit", fmt.Sprintf("at most `N` rows, 0 for all (default %d in a table, else all)", tableLimit), parseLimit)
	choiceFlag(cmd, &l.format, "format", "print in this `FORMAT` (default table)", []format{formatTable, formatJSON, formatCSV})
}

func parseLimit(s string) (int, error) {
	n, err := strconv.ParseInt(s, 10, 32)
	if err != nil || n < 0 {
		return 0, errors.New("want a number of rows, or 0 for all")
	}
	return int(n), nil
}

// print writes what query finds to stdout, and remarks about it to stderr.
func (l *listing[T]) print(cmd *cobra.Command, columns []report.Column[T], query func(context.Context, *storage.Store, storage.Page) report.Rows[T]) error {
	if !l.until.IsZero() && l.since.After(l.until) {
		return fmt.Errorf("--since (%s) is after --until (%s)", utc(l.since), utc(l.until))
	}
	if l.format == formatTable && !cmd.Flags().Changed("limit") {
		l.limit = tableLimit
	}
	var page storage.Page
	if l.limit > 0 {
		page.Limit = l.limit + 1 // the extra row shows whether there are more
	}

	store, err := sqlite.OpenReadOnly(l.db)
	if err != nil {
		return err
	}
	defer store.Close()

	found := 0
	rows := func(yield func(T, error) bool) {
		for row, err := range query(cmd.Context(), store, page) {
			if found++; err == nil && found == page.Limit || !yield(row, err) {
				return
			}
		}
	}
	switch out := cmd.OutOrStdout(); l.format {
	case formatTable:
		err = report.Table(out, columns, rows, terminalWidth(out))
	case formatJSON:
		err = report.JSON(out, columns, rows)
	case formatCSV:
		err = report.CSV(out, columns, rows)
	}
	if err != nil {
		return err
	}

	switch found {
	case 0:
		cmd.PrintErrf("No %s found in %s.\n", cmd.Name(), l.db)
	case page.Limit:
		cmd.PrintErrf("Showing only the newest %d; --limit 0 shows all.\n", l.limit)
	}
	return nil
}

func utc(t time.Time) string { return t.UTC().Format(time.DateTime + " MST") }
