package report

import (
	"encoding/csv"
	"io"
	"slices"
)

// These are for lists that have no end. Each returns a function that prints a
// batch of rows at once.

// JSONLines prints one object on each line, with no array around them.
func JSONLines[T any](w io.Writer, columns []Column[T]) func([]T) error {
	return func(batch []T) error {
		var lines []byte
		for i := range batch {
			lines = append(AppendObject(lines, columns, &batch[i]), '\n')
		}
		_, err := w.Write(lines)
		return err
	}
}

// CSVLines prints as [CSV] does. The header comes with the first batch.
func CSVLines[T any](w io.Writer, columns []Column[T]) func([]T) error {
	out, waiting := csv.NewWriter(w), [][]string{nil}
	for _, c := range columns {
		waiting[0] = append(waiting[0], c.Name)
	}
	return func(batch []T) error {
		records := waiting
		waiting = nil
		for i := range batch {
			var record []string
			for _, c := range columns {
				record = append(record, c.Value(&batch[i]).csv())
			}
			records = append(records, record)
		}
		return out.WriteAll(records)
	}
}

// TableLines prints as [Table] does. Columns only ever grow, and the headings
// are repeated when they move.
func TableLines[T any](w io.Writer, columns []Column[T], width func() int) func([]T) error {
	widest := map[string]int{} // by heading
	var shown table
	return func(batch []T) error {
		if len(batch) == 0 {
			return nil
		}
		t := newTable(columns, batch)
		for _, c := range t {
			c.width = max(c.width, widest[c.cells[0]])
			widest[c.cells[0]] = c.width
		}
		room, from := width(), 0
		t = t.fit(room)
		if slices.EqualFunc(t, shown, func(a, b *tableColumn) bool { return a.width == b.width }) {
			from = 1
		}
		shown = t
		_, err := io.WriteString(w, t.lines(from, room))
		return err
	}
}
