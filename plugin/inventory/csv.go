package inventory

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/keepwatch/keepwatch/internal/wording"
)

// Load is [Read] for a file.
func Load(path string) (*Inventory, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	inv, err := Read(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return inv, nil
}

// Read reads an inventory from CSV. The header needs the column client_id, and may
// have name and group. Other columns become labels.
//
// The text is UTF-8, or UTF-16 with a byte-order mark. Cells are separated by commas,
// semicolons, tabs or bars. Lines above the header, blank rows and the space around a
// cell are ignored. An error names its line.
func Read(r io.Reader) (*Inventory, error) {
	text, err := readText(r)
	if err != nil {
		return nil, err
	}
	s, header, err := findHeader(text)
	if err != nil {
		return nil, err
	}
	if err := s.readHeader(header); err != nil {
		return nil, s.errorAt(s.line(), err)
	}
	for {
		record, err := s.records.Read()
		if errors.Is(err, io.EOF) {
			return s.finish()
		}
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, s.errorAt(s.above+bad.StartLine, errQuote)
		}
		if err := s.readRow(record); err != nil {
			return nil, s.errorAt(s.line(), err)
		}
	}
}

var errQuote = errors.New(`a quote is out of place; put the whole cell in quotes, and write a quote inside it as ""`)

// readText returns all of r as UTF-8, with \n at the end of each line.
func readText(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, encoding.BOMOverride(transform.Nop)), maxFileSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxFileSize:
		return nil, fmt.Errorf("the file is larger than %d MiB", maxFileSize>>20)
	case bytes.ContainsRune(text, '\r'):
		text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	n := 0
	for line := range bytes.Lines(text) {
		n++
		if bytes.IndexByte(line, 0) >= 0 { // as in a workbook, or in UTF-16 without its mark
			return nil, fmt.Errorf("line %d: %w", n, errNotText)
		}
		if len(line) > maxLineSize {
			return nil, fmt.Errorf("line %d is longer than %d KiB", n, maxLineSize>>10)
		}
	}
	return text, nil
}

// A sheet is a file that is being read.
type sheet struct {
	builder
	records *csv.Reader
	above   int      // lines before the header
	columns []int    // the cell that each fills, or noCell
	cells   []string // of the row in hand
}

// noCell is the cell of a column without a heading, which is left out.
const noCell = -1

// maxTitleLines is how far down the header is looked for.
const maxTitleLines = 100

// sepLine is how Excel is told the separator.
var sepLine = regexp.MustCompile(`^"?(?i:sep)=([^"\n\x{FFFD}])"?\n`)

// findHeader returns the first line that some separator splits into cells of which one
// is client_id, and a sheet that goes on from there with that separator.
func findHeader(text []byte) (*sheet, []string, error) {
	separators := ",;\t|"
	if m := sepLine.FindSubmatch(text); m != nil {
		separators = string(m[1])
	}
	for above := 0; above < maxTitleLines && len(text) > 0; above++ {
		for _, sep := range separators {
			records := csv.NewReader(bytes.NewReader(text))
			records.Comma, records.TrimLeadingSpace = sep, !unicode.IsSpace(sep)
			records.FieldsPerRecord, records.ReuseRecord = -1, true
			header, err := records.Read()
			if err == nil && slices.ContainsFunc(header, isIDHeading) {
				return &sheet{builder: builder{unit: "line"}, records: records, above: above}, header, nil
			}
		}
		_, text, _ = bytes.Cut(text, []byte("\n"))
	}
	return nil, nil, errors.New(`there is no header with the column client_id; start with a line such as "client_id,name,group"`)
}

func isIDHeading(heading string) bool {
	name := labelName(heading)
	return name == "client_id" || name == "clientid"
}

// line returns the line on which the last record began.
func (s *sheet) line() int {
	line, _ := s.records.FieldPos(0)
	return s.above + line
}

func (s *sheet) readHeader(header []string) (err error) {
	for _, heading := range header {
		name := labelName(heading)
		cell := slices.Index(cellNames[:], name)
		switch {
		case isIDHeading(heading):
			cell = idCell
		case name == "":
			cell = noCell
		case cell < 0:
			cell, err = s.cellOf(name)
		}
		if err != nil {
			return err
		}
		if cell != noCell && slices.Contains(s.columns, cell) {
			return fmt.Errorf("there are two columns named %s", wording.Quote(name))
		}
		s.columns = append(s.columns, cell)
	}
	s.cells = make([]string, firstLabelCell+len(s.labels))
	return nil
}

// rounded matches a long number as a spreadsheet shortens it, such as 1.2E+14.
var rounded = regexp.MustCompile(`^\d([.,]\d+[eE][-+]?|[eE]\+)\d+$`)

// totals are what spreadsheets call a row that adds up the others.
var totals = []string{"Total", "TOTAL", "Total:", "Grand Total", "Subtotal", "Sum"}

func (s *sheet) readRow(record []string) error {
	clear(s.cells)
	blank := true
	for i, value := range record {
		value = trim(value)
		switch {
		case value == "":
		case i >= len(s.columns):
			return fmt.Errorf("the row has more cells than the header's %d; put a cell that contains %q in quotes", len(s.columns), s.records.Comma)
		case s.columns[i] != noCell:
			s.cells[s.columns[i]], blank = value, false
		}
	}
	id := s.cells[idCell]
	switch {
	case blank, len(id) >= len("clientid") && strings.EqualFold(id[:len("client")], "client") && isIDHeading(id):
		return nil // the header comes again where two files were joined
	case slices.Contains(totals, id):
		return fmt.Errorf("the row %s looks like a sum, and not a device; delete it", wording.Quote(id))
	case strings.ContainsAny(id, ".,+") && rounded.MatchString(id):
		return fmt.Errorf("the client_id %s is a number that a spreadsheet has rounded; format the column as text, and enter the ids again", wording.Quote(id))
	}
	s.cells[nameCell], s.cells[groupCell] = oneLine(s.cells[nameCell]), oneLine(s.cells[groupCell])
	return s.add(s.line(), s.cells)
}

// trim removes the space around a cell, also the invisible kinds that pasting brings.
func trim(cell string) string {
	return strings.TrimFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || r == '\u200B' || r == '\uFEFF' })
}

// oneLine joins the lines of a cell whose text was wrapped by hand.
func oneLine(cell string) string {
	if !strings.ContainsAny(cell, "\n\t") {
		return cell
	}
	return strings.Join(strings.Fields(cell), " ")
}
