package report

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/keepwatch/keepwatch/internal/when"
)

const (
	gap = 2 // between columns

	// Text is not shortened below narrowest. Text wider than roomy is
	// shortened before any spare column is given up for it.
	narrowest = 12
	roomy     = 36 // a UUID
)

// Table prints rows in aligned columns, or nothing if there are none. It holds
// them all in memory.
//
// If width is not 0, the table is fitted to that many terminal cells: spare
// columns go, last first, and then the longest texts lose their middle. If
// that is not enough, each cell gets a line of its own.
func Table[T any](w io.Writer, columns []Column[T], rows Rows[T], width int) error {
	var records []T
	for row, err := range rows {
		if err != nil {
			return err
		}
		records = append(records, row)
	}
	if len(records) == 0 {
		return nil
	}

	_, err := io.WriteString(w, newTable(columns, records).fit(width).lines(0, width))
	return err
}

func newTable[T any](columns []Column[T], records []T) (t table) {
	for _, c := range columns {
		switch {
		case c.Heading == "":
		case c.After == "":
			t = append(t, render(c, records))
		case slices.ContainsFunc(records, func(r T) bool { return c.Value(&r).kind != null }):
			t = slices.Insert(t, 1+slices.IndexFunc(t, func(other *tableColumn) bool { return other.name == c.After }), render(c, records))
		}
	}
	return t
}

// lines returns the table from a line on; the headings are line 0.
func (t table) lines(from, width int) string {
	if width > 0 && t.width() > width {
		return t.stacked(width)
	}
	var out strings.Builder
	for line := from; line < len(t[0].cells); line++ {
		padding := 0
		for _, c := range t {
			cell := shorten(c.cells[line], c.width)
			out.WriteString(strings.Repeat(" ", padding))
			out.WriteString(cell)
			padding = c.width - displayWidth(cell) + gap
		}
		out.WriteByte('\n')
	}
	return out.String()
}

// stacked gives each cell a line, behind its heading.
func (t table) stacked(width int) string {
	headings := 0
	for _, c := range t {
		headings = max(headings, len(c.cells[0])+gap)
	}
	var out strings.Builder
	for line := 1; line < len(t[0].cells); line++ {
		for _, c := range t {
			fmt.Fprintf(&out, "%-*s%s\n", headings, c.cells[0], shorten(c.cells[line], max(width-headings, narrowest)))
		}
		out.WriteByte('\n')
	}
	return out.String()
}

type table []*tableColumn

type tableColumn struct {
	name  string
	cells []string // the heading first
	width int
	spare bool
	text  bool // may be shortened
}

func render[T any](c Column[T], records []T) *tableColumn {
	col := &tableColumn{name: c.Name, cells: []string{c.Heading}, width: displayWidth(c.Heading), spare: c.Spare}
	for i := range records {
		v := c.Value(&records[i])
		cell := v.String()
		col.cells = append(col.cells, cell)
		col.width = max(col.width, displayWidth(cell))
		col.text = col.text || v.kind == text
	}
	return col
}

func (t table) width() int {
	width := -gap
	for _, c := range t {
		width += c.width + gap
	}
	return width
}

func (t table) fit(width int) table {
	if width == 0 {
		return t
	}
	t.squeeze(width, roomy)
	for i := len(t) - 1; i >= 0 && t.width() > width; i-- {
		if t[i].spare {
			t = slices.Delete(t, i, i+1)
		}
	}
	t.squeeze(width, narrowest)
	return t
}

// squeeze narrows the widest text column, again and again, until t fits in
// width or none is wider than floor.
func (t table) squeeze(width, floor int) {
	for t.width() > width {
		widest := &tableColumn{}
		for _, c := range t {
			if c.text && c.width > widest.width {
				widest = c
			}
		}
		if widest.width <= floor {
			return
		}
		widest.width--
	}
}

// String returns v as a table shows it.
func (v Value) String() string {
	switch v.kind {
	case null:
		return "-"
	case text, list:
		return Harmless(v.text)
	case share:
		return strconv.FormatFloat(float64(v.n/1e5)/100, 'f', 2, 64) + "%"
	case boolean:
		return [...]string{"no", "yes"}[v.n]
	case instant:
		return v.time().Format(time.DateTime)
	case millis:
		return formatMillis(v.n)
	case seconds:
		return when.Format(time.Duration(v.n) * time.Second)
	default:
		return strconv.FormatInt(v.n, 10)
	}
}

// formatMillis rounds to seconds from a minute on. A sum over many devices can be
// too long for a Duration, so from a century on it gives whole days.
func formatMillis(ms int64) string {
	const day = 24 * 60 * 60 * 1000
	if ms >= 36500*day {
		return strconv.FormatInt(ms/day, 10) + "d"
	}
	d := time.Duration(ms) * time.Millisecond
	if d >= time.Minute {
		d = d.Round(time.Second)
	}
	return when.Format(d)
}

// Harmless returns s as it is if that is plain to read, and otherwise as a Go
// string literal, in which control and bidirectional characters are escapes.
func Harmless(s string) string {
	quoted := strconv.Quote(s)
	if s == "" || s != strings.TrimSpace(s) || s != quoted[1:len(quoted)-1] {
		return quoted
	}
	return s
}

// Wrap breaks text at spaces into lines of at most width cells, unless that is
// 0. A longer word stays whole.
func Wrap(text string, width int) string {
	var out strings.Builder
	used := 0
	for i, word := range strings.Split(text, " ") {
		switch n := displayWidth(word); {
		case i == 0:
			used = n
		case width > 0 && used+1+n > width:
			out.WriteByte('\n')
			used = n
		default:
			out.WriteByte(' ')
			used += 1 + n
		}
		out.WriteString(word)
	}
	return out.String()
}

// shorten cuts from the middle, since ids of one fleet differ at either end.
func shorten(s string, width int) string {
	if displayWidth(s) <= width {
		return s
	}
	runes := []rune(s)
	head, tail := 0, len(runes)
	for room := width - 1; ; {
		if head <= len(runes)-tail {
			room -= runeWidth(runes[head])
			if room < 0 {
				break
			}
			head++
		} else {
			room -= runeWidth(runes[tail-1])
			if room < 0 {
				break
			}
			tail--
		}
	}
	return string(runes[:head]) + "…" + string(runes[tail:])
}

func displayWidth(s string) (width int) {
	for _, r := range s {
		width += runeWidth(r)
	}
	return width
}

// runeWidth returns the terminal cells that r takes, whatever the locale.
var runeWidth = (&runewidth.Condition{StrictEmojiNeutral: true}).RuneWidth
