package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/keepwatch/keepwatch/internal/wording"
)

// New returns an inventory of devices. It refuses a client id that is empty or
// repeated, text that is not valid, and whatever is past a limit.
func New(devices iter.Seq[Device]) (*Inventory, error) {
	b := builder{unit: "device"}
	var cells []string
	for d := range devices {
		cells = append(cells[:0], d.ClientID, d.Name, d.Group)
		place := len(b.entries) + 1
		for name, value := range d.Labels.All() {
			cell, err := b.cellOf(labelName(name))
			if err != nil {
				return nil, b.errorAt(place, err)
			}
			for len(cells) <= cell {
				cells = append(cells, "")
			}
			cells[cell] = value
		}
		if err := b.add(place, cells); err != nil {
			return nil, b.errorAt(place, err)
		}
	}
	return b.finish()
}

// The cells of a row.
const (
	idCell = iota
	nameCell
	groupCell
	firstLabelCell
)

var cellNames = [firstLabelCell]string{"client_id", "name", "group"}

// A builder checks devices and collects them.
type builder struct {
	unit    string // what a place counts, such as "line"
	labels  []string
	entries []entry
}

// An entry is a row, and its place in the input.
type entry struct {
	row   row
	place int
}

func (b *builder) errorAt(place int, err error) error {
	return fmt.Errorf("%s %d: %w", b.unit, place, err)
}

// cellOf returns the cell that holds a label, which it adds if it is new.
func (b *builder) cellOf(label string) (int, error) {
	i := slices.Index(b.labels, label)
	switch {
	case i >= 0:
		return firstLabelCell + i, nil
	case !isText(label):
		return 0, errNotText
	case label == "" || len(label) > maxValueSize:
		return 0, fmt.Errorf("the name of a label must have 1 to %d bytes", maxValueSize)
	case len(b.labels) == maxLabels:
		return 0, fmt.Errorf("there are more than %d labels", maxLabels)
	}
	b.labels = append(b.labels, strings.Clone(label))
	return firstLabelCell + len(b.labels) - 1, nil
}

var errNotText = errors.New(`the text is not valid UTF-8; in a spreadsheet, save it as "CSV UTF-8"`)

// isText is false also of U+FFFD, which a decoder leaves where it could not read.
func isText(s string) bool {
	return !strings.ContainsRune(s, utf8.RuneError) && !strings.Contains(s, separator)
}

// add takes the cells of a row.
func (b *builder) add(place int, cells []string) error {
	for i, cell := range cells {
		switch {
		case !isText(cell):
			return errNotText
		case i >= firstLabelCell:
		case len(cell) > maxValueSize:
			return fmt.Errorf("the %s is longer than %d bytes", cellNames[i], maxValueSize)
		case strings.ContainsFunc(cell, unicode.IsControl):
			return fmt.Errorf("the %s %s has a line break or another control character", cellNames[i], wording.Quote(cell))
		}
	}
	switch {
	case cells[idCell] == "":
		return errors.New("the client_id is empty")
	case len(b.entries) == maxDevices:
		return fmt.Errorf("there are more than %d devices", maxDevices)
	}
	for cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	b.entries = append(b.entries, entry{row(strings.Join(cells, separator)), place})
	return nil
}

func (b *builder) finish() (*Inventory, error) {
	slices.SortFunc(b.entries, func(x, y entry) int { return strings.Compare(string(x.row), string(y.row)) })
	inv := &Inventory{b.labels, make([]row, len(b.entries))}
	for i, e := range b.entries {
		if i > 0 && e.row.clientID() == inv.rows[i-1].clientID() {
			return nil, b.firstRepeat()
		}
		inv.rows[i] = e.row
	}
	return inv, nil
}

// firstRepeat returns the error for the earliest place that repeats a client id.
func (b *builder) firstRepeat() error {
	slices.SortFunc(b.entries, func(x, y entry) int { return cmp.Compare(x.place, y.place) })
	places := map[string]int{}
	for _, e := range b.entries {
		id := e.row.clientID()
		if first, ok := places[id]; ok {
			return b.errorAt(e.place, fmt.Errorf("the client_id %s repeats that of %s %d", wording.Quote(id), b.unit, first))
		}
		places[id] = e.place
	}
	return nil
}
