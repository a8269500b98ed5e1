package columns

import (
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

// Refusals are the columns of a tally of refused connections.
var Refusals = tally(func(r *storage.Refusal) *storage.Tally { return &r.Tally }, []report.Column[storage.Refusal]{
	{Name: "listener",
		Value: func(r *storage.Refusal) report.Value { return report.Text(r.Listener) }},
	{Name: "reason", Heading: "REASON",
		Value: func(r *storage.Refusal) report.Value { return report.Text(r.Reason) }},
	{Name: "detail", Heading: "DETAIL", Spare: true,
		Value: func(r *storage.Refusal) report.Value { return report.Text(r.Detail) }},
})

// Denials are the columns of a tally of denied publishes.
var Denials = tally(func(d *storage.Denial) *storage.Tally { return &d.Tally }, []report.Column[storage.Denial]{
	{Name: "topic", Heading: "TOPIC",
		Value: func(d *storage.Denial) report.Value { return report.Text(d.Topic) }},
})

// tally puts a record's own columns between who was refused, and how often. A tally
// in an event has no id.
func tally[T any](of func(*T) *storage.Tally, own []report.Column[T]) []report.Column[T] {
	who := []report.Column[T]{
		{Name: "id",
			Value: func(r *T) report.Value { return report.Int(of(r).ID).If(of(r).ID != 0) }},
		{Name: "client_id", Heading: "CLIENT",
			Value: func(r *T) report.Value { return report.Text(of(r).ClientID) }},
		{Name: "username", Heading: "USER", Spare: true,
			Value: func(r *T) report.Value { return report.Text(of(r).Username) }},
		{Name: "remote_addr", Heading: "ADDRESS",
			Value: func(r *T) report.Value { return report.Text(of(r).RemoteAddr) }},
	}
	return append(append(who, own...), []report.Column[T]{
		{Name: "first_at", Heading: "FIRST (UTC)", Spare: true,
			Value: func(r *T) report.Value { return report.Time(of(r).FirstAt) }},
		{Name: "last_at", Heading: "LAST (UTC)",
			Value: func(r *T) report.Value { return report.Time(of(r).LastAt) }},
		{Name: "count", Heading: "COUNT",
			Value: func(r *T) report.Value { return report.Int(of(r).Count) }},
		{Name: "mixed", Heading: "MIXED", Spare: true,
			Value: func(r *T) report.Value { return report.Bool(of(r).Mixed) }},
		{Name: "node", Heading: "NODE",
			Value: func(r *T) report.Value { return report.Text(of(r).Node) }},
		name(func(r *T) string { return of(r).Name }),
	}...)
}

// Actions are the columns of an action.
var Actions = []report.Column[storage.Action]{
	{Name: "id",
		Value: func(a *storage.Action) report.Value { return report.Int(a.ID) }},
	{Name: "acted_at", Heading: "WHEN (UTC)",
		Value: func(a *storage.Action) report.Value { return report.Time(a.At) }},
	{Name: "actor", Heading: "WHO",
		Value: func(a *storage.Action) report.Value { return report.Text(a.Actor) }},
	{Name: "remote_addr", Heading: "FROM", Spare: true,
		Value: func(a *storage.Action) report.Value { return report.Text(a.RemoteAddr) }},
	{Name: "action", Heading: "ACTION",
		Value: func(a *storage.Action) report.Value { return report.Text(a.Kind) }},
	{Name: "target_kind",
		Value: func(a *storage.Action) report.Value { return report.Text(a.TargetKind) }},
	{Name: "target", Heading: "TARGET",
		Value: func(a *storage.Action) report.Value { return report.Text(a.Target) }},
	{Name: "detail", Heading: "DETAIL", Spare: true,
		Value: func(a *storage.Action) report.Value { return report.Text(a.Detail) }},
	{Name: "node", Heading: "NODE",
		Value: func(a *storage.Action) report.Value { return report.Text(a.Node) }},
}
