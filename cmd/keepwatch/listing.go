package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/database"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

const timeHelp = `A TIME is how long ago (90m, 7d, 1d12h), a date (2027-01-02), a date and time
("2027-01-02 15:04:05") or RFC 3339. Without a zone it is UTC, as is all output.`

type format string

const (
	formatTable format = "table"
	formatJSON  format = "json"
	formatCSV   format = "csv"
)

func formatFlag(cmd *cobra.Command, p *format, choices ...format) {
	*p = formatTable
	choiceFlag(cmd, p, "format", "print in this `FORMAT` (default table)", choices)
}

// tableLimit is how many rows a table shows unless told otherwise.
const tableLimit = 50

// A listing holds the flags that every command that lists records has.
type listing[T any] struct {
	columns []report.Column[T]
	which   string // the rows that a limit keeps, such as "newest"

	db     config.Database
	client *string // where --client goes; nil without that flag
	window storage.Window
	limit  int
	format format
}

// A finder returns at most limit rows, or all if that is 0.
type finder[T any] func(ctx context.Context, store *storage.Store, limit int) report.Rows[T]

func (l *listing[T]) addFlags(cmd *cobra.Command) {
	dbFlag(cmd, &l.db)
	l.addOutputFlags(cmd)
}

func (l *listing[T]) addOutputFlags(cmd *cobra.Command) {
	parsedFlag(cmd, &l.limit, "limit", fmt.Sprintf("at most `N` rows, 0 for all (default %d in a table, else all)", tableLimit), parseLimit)
	formatFlag(cmd, &l.format, formatTable, formatJSON, formatCSV)
}

func (l *listing[T]) addWindowFlags(cmd *cobra.Command) {
	timeFlag(cmd, &l.window.Since, "since", "only from this `TIME` on")
	timeFlag(cmd, &l.window.Until, "until", "only before this `TIME`")
}

// addClientFlag takes a client id or a name. Once the audit is open, *p is the id.
func (l *listing[T]) addClientFlag(cmd *cobra.Command, p *string) {
	l.client = p
	cmd.Flags().StringVar(p, "client", "", "only the device with this client `ID`, or this name")
}

func parseLimit(s string) (int, error) {
	n, err := strconv.ParseInt(s, 10, 32)
	if err != nil || n < 0 {
		return 0, errors.New("want a number of rows, or 0 for all")
	}
	return int(n), nil
}

// open opens the audit, and suits the columns to it.
func (l *listing[T]) open(cmd *cobra.Command) (*storage.Store, error) {
	if l.format == formatTable && !l.db.Shared() {
		l.columns = without(l.columns, "node")
	}
	store, err := database.Open(cmd.Context(), l.db, database.Read)
	if err != nil || l.client == nil {
		return store, err
	}
	*l.client, err = store.Resolve(cmd.Context(), *l.client)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return store, nil
}

func without[T any](columns []report.Column[T], name string) []report.Column[T] {
	return slices.DeleteFunc(slices.Clone(columns), func(c report.Column[T]) bool { return c.Name == name })
}

// print shows what find finds in the audit.
func (l *listing[T]) print(cmd *cobra.Command, noun string, find finder[T]) error {
	if w := l.window; !w.Until.IsZero() && w.Since.After(w.Until) {
		return fmt.Errorf("--since (%s) is after --until (%s)", utc(w.Since), utc(w.Until))
	}
	store, err := l.open(cmd)
	if err != nil {
		return err
	}
	defer store.Close()
	return l.show(cmd, noun, "in "+store.Name(), func(limit int) report.Rows[T] { return find(cmd.Context(), store, limit) })
}

// show writes the rows to stdout, and remarks about them to stderr.
func (l *listing[T]) show(cmd *cobra.Command, noun, where string, find func(limit int) report.Rows[T]) error {
	if l.format == formatTable && !cmd.Flags().Changed("limit") {
		l.limit = tableLimit
	}
	reach := 0
	if l.limit > 0 {
		reach = l.limit + 1 // the extra row shows whether there are more
	}

	p, found := startProgress(cmd, "Reading"), 0
	err := l.write(p.yieldTo(cmd.OutOrStdout()), terminalWidth(cmd.OutOrStdout()), func(yield func(T, error) bool) {
		for row, err := range find(reach) {
			p.rows.Add(1)
			found++
			if err == nil && found == reach || !yield(row, err) {
				return
			}
		}
	})
	p.stop()
	switch {
	case err != nil:
	case found == 0:
		say(cmd.ErrOrStderr(), "No %s found %s.", noun, where)
	case found == reach:
		say(cmd.ErrOrStderr(), "Showing only the %s %d; --limit 0 shows all.", l.which, l.limit)
	}
	return err
}

func (l *listing[T]) write(out io.Writer, width int, rows report.Rows[T]) error {
	switch l.format {
	case formatJSON:
		return report.JSON(out, l.columns, rows)
	case formatCSV:
		return report.CSV(out, l.columns, rows)
	default:
		return report.Table(out, l.columns, rows, width)
	}
}

// rowsOf returns the result of a query that does not stream.
func rowsOf[T any](all []T, err error) report.Rows[T] {
	return func(yield func(T, error) bool) {
		if err != nil {
			yield(*new(T), err)
			return
		}
		for _, row := range all {
			if !yield(row, nil) {
				return
			}
		}
	}
}

func utc(t time.Time) string { return t.UTC().Format(time.DateTime + " MST") }
