// Package inventory holds the list of the devices that a fleet should have, with
// their names, groups and labels. [Load] reads one from a CSV file, as spreadsheets
// save it, and [New] makes one from any other source.
//
// Give it to the hook as plugin.Options.Inventory. A listed device that has never
// connected is then reported as never seen.
package inventory

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// The limits of an inventory.
const (
	maxDevices   = 2_000_000
	maxLabels    = 100       // different ones, across all devices
	maxValueSize = 1024      // bytes of a client id, a name, a group or the name of a label
	maxLineSize  = 64 << 10  // bytes of a line of a file
	maxFileSize  = 256 << 20 // bytes, as UTF-8
)

// An Inventory is a list of devices. It does not change, so it is safe for concurrent
// use. A nil *Inventory lists nothing.
type Inventory struct {
	labels []string // their names
	rows   []row    // sorted, and so in order of client id
}

// A row is a device's client id, name, group and the values of its labels, with a NUL
// between them. Empty values at the end are left out.
type row string

const separator = "\x00"

func (r row) clientID() string {
	id, _, _ := strings.Cut(string(r), separator)
	return id
}

// A Device is one entry of an inventory. Only ClientID is required.
type Device struct {
	ClientID string
	Name     string
	Group    string
	Labels   Labels
}

// Len returns the number of devices.
func (inv *Inventory) Len() int {
	if inv == nil {
		return 0
	}
	return len(inv.rows)
}

// Lookup returns the device with a client id, if it is listed. It does not allocate.
func (inv *Inventory) Lookup(clientID string) (d Device, listed bool) {
	if inv == nil {
		return Device{}, false
	}
	i, _ := slices.BinarySearch(inv.rows, row(clientID))
	if i == len(inv.rows) || inv.rows[i].clientID() != clientID {
		return Device{}, false
	}
	return inv.device(inv.rows[i]), true
}

// Has reports whether a client id is listed.
func (inv *Inventory) Has(clientID string) bool {
	_, listed := inv.Lookup(clientID)
	return listed
}

// All returns the devices, in order of the bytes of their client ids.
func (inv *Inventory) All() iter.Seq[Device] {
	return func(yield func(Device) bool) {
		for i := range inv.Len() {
			if !yield(inv.device(inv.rows[i])) {
				return
			}
		}
	}
}

func (inv *Inventory) device(r row) (d Device) {
	var rest string
	d.ClientID, rest, _ = strings.Cut(string(r), separator)
	d.Name, rest, _ = strings.Cut(rest, separator)
	d.Group, rest, _ = strings.Cut(rest, separator)
	if rest != "" {
		d.Labels = Labels{inv.labels, rest}
	}
	return d
}

// Labels are whatever else is known of a device, such as its floor or its model. The
// zero value has none. A label with an empty value counts as absent.
type Labels struct {
	names  []string
	values string // one for each name, as in a row
}

// LabelsOf returns the labels in a map, for [New].
func LabelsOf(values map[string]string) Labels {
	names := slices.Sorted(maps.Keys(values))
	cells := make([]string, len(names))
	for i, name := range names {
		cells[i] = strings.ReplaceAll(values[name], separator, "\uFFFD") // which New refuses
	}
	return Labels{names, strings.Join(cells, separator)}
}

// All returns the name and value of each label. Names are in lower case, with an
// underscore between words.
func (l Labels) All() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		var value string
		for i, rest := 0, l.values; rest != ""; i++ {
			value, rest, _ = strings.Cut(rest, separator)
			if value != "" && !yield(l.names[i], value) {
				return
			}
		}
	}
}

// Get returns the value of a label, or "". The name may be spelled as in the header.
func (l Labels) Get(name string) string {
	name = labelName(name)
	for have, value := range l.All() {
		if have == name {
			return value
		}
	}
	return ""
}

// labelName returns the name under which a column is kept: its heading in lower case,
// with an underscore between words. "Serial Number" becomes "serial_number".
func labelName(heading string) string {
	return strings.ToLower(strings.Join(strings.Fields(strings.ReplaceAll(trim(heading), "-", " ")), "_"))
}
