package columns

import (
	"strings"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

// Groups are the columns of a group's status, with one for each state.
var Groups = func() []report.Column[storage.GroupStatus] {
	all := []report.Column[storage.GroupStatus]{
		{Name: "group_name", Heading: "GROUP",
			Value: func(g *storage.GroupStatus) report.Value { return report.Text(g.Name).If(g.Name != "") }},
		{Name: "devices", Heading: "DEVICES",
			Value: func(g *storage.GroupStatus) report.Value { return report.Int(int64(g.Devices)) }},
		{Name: "problems", Heading: "PROBLEMS",
			Value: func(g *storage.GroupStatus) report.Value { return report.Int(int64(g.Problems)) }},
	}
	for _, state := range storage.States() {
		all = append(all, report.Column[storage.GroupStatus]{
			Name: string(state), Heading: strings.ToUpper(strings.ReplaceAll(string(state), "_", " ")), Spare: true,
			Value: func(g *storage.GroupStatus) report.Value { return report.Int(int64(g.States[state])) },
		})
	}
	return append(all, report.Column[storage.GroupStatus]{
		Name:  "worst_state",
		Value: func(g *storage.GroupStatus) report.Value { return report.Text(string(g.Worst)).If(g.Worst != "") },
	})
}()
