package storage

import (
	"cmp"
	"context"
	"database/sql"
	"maps"
	"slices"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A GroupStatus counts the devices of a group, as [Store.Devices] lists them.
type GroupStatus struct {
	Name     string // "" for the devices that are in none
	Devices  int
	Problems int // see [Device.Problem]
	States   map[State]int
	// Worst is the most severe state of a device that is a problem, or "" if none is. It is
	// Online or Sleeping if the problems only flap or share an id.
	Worst State
}

// bySeverity has the states from the least severe to the most.
var bySeverity = []State{Sleeping, Online, NeverSeen, Stale, Overdue, Offline}

// Groups returns the groups that have devices: those with the most problems first, and
// then by name.
func (s *Store) Groups(ctx context.Context) (_ []GroupStatus, err error) {
	defer s.Source().Explain(&err, "groups")
	list, err := s.deviceList(ctx)
	if err != nil {
		return nil, err
	}
	query := `SELECT group_name, ` + list.state + `, count(*), count(*) FILTER (WHERE ` + list.problem() + `) FROM device_states AS d GROUP BY 1, 2`
	if list.hasInventory {
		query += ` UNION ALL SELECT group_name, 'never_seen', count(*), count(*) FROM never_seen_devices GROUP BY 1`
	}
	type count struct {
		group             string
		state             State
		devices, problems int
	}
	scan := func(rows *sql.Rows) (c count, err error) {
		err = rows.Scan(column.Text(&c.group), (*string)(&c.state), &c.devices, &c.problems)
		return c, err
	}
	groups := map[string]GroupStatus{}
	for c, err := range stmt.Select(ctx, s.db.Reader(), scan, query) {
		if err != nil {
			return nil, err
		}
		g, ok := groups[c.group]
		if !ok {
			g = GroupStatus{Name: c.group, States: map[State]int{}}
		}
		g.Devices, g.Problems, g.States[c.state] = g.Devices+c.devices, g.Problems+c.problems, c.devices
		if c.problems > 0 && slices.Index(bySeverity, c.state) > slices.Index(bySeverity, g.Worst) {
			g.Worst = c.state
		}
		groups[c.group] = g
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b GroupStatus) int {
		return cmp.Or(b.Problems-a.Problems, cmp.Compare(a.Name, b.Name))
	}), nil
}
