package columns

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

// Alerts are the columns of an alert.
var Alerts = []report.Column[storage.Alert]{
	{Name: "id",
		Value: func(a *storage.Alert) report.Value { return report.Int(a.ID) }},
	{Name: "fired_at", Heading: "FIRED (UTC)",
		Value: func(a *storage.Alert) report.Value { return report.Time(a.FiredAt) }},
	{Name: "resolved_at", Heading: "RESOLVED (UTC)",
		Value: func(a *storage.Alert) report.Value { return report.Time(a.ResolvedAt) }},
	{Name: "name", Heading: "NAME", Spare: true,
		Value: func(a *storage.Alert) report.Value { return report.Text(a.Name) }},
	{Name: "kind", Heading: "KIND",
		Value: func(a *storage.Alert) report.Value { return report.Text(a.Kind) }},
	{Name: "group_name", Heading: "GROUP", Spare: true,
		Value: func(a *storage.Alert) report.Value { return report.Text(a.Group).If(a.Group != "") }},
	{Name: "client_id", Heading: "CLIENT",
		Value: func(a *storage.Alert) report.Value { return report.Text(a.ClientID).If(a.ClientID != "") }},
	{Name: "count", Heading: "DEVICES", Spare: true,
		Value: func(a *storage.Alert) report.Value { return report.Int(int64(len(a.Devices))) }},
	{Name: "devices",
		Value: func(a *storage.Alert) report.Value { return report.List(a.Devices) }},
	{Name: "began_at",
		Value: func(a *storage.Alert) report.Value { return report.Time(a.Since) }},
	{Name: "text",
		Value: func(a *storage.Alert) report.Value { return report.Text(a.Text) }},
	{Name: "resolved_text",
		Value: func(a *storage.Alert) report.Value { return report.Text(a.ResolvedText).If(a.Resolved()) }},
	{Name: "link",
		Value: func(a *storage.Alert) report.Value { return report.Text(a.Link).If(a.Link != "") }},
	{Name: "node", Heading: "NODE", Spare: true,
		Value: func(a *storage.Alert) report.Value { return report.Text(a.Node) }},
	{Name: "delivery", Heading: "DELIVERY",
		Value: func(a *storage.Alert) report.Value {
			return report.Text(deliverySummary(a.Deliveries)).If(len(a.Deliveries) > 0)
		}},
	{Name: "deliveries",
		Value: func(a *storage.Alert) report.Value { return deliveryList(a.Deliveries) }},
}

var deliveries = []report.Column[storage.Delivery]{
	{Name: "receiver", Value: func(d *storage.Delivery) report.Value { return report.Text(d.Receiver) }},
	{Name: "event", Value: func(d *storage.Delivery) report.Value { return report.Text(d.Event) }},
	{Name: "state", Value: func(d *storage.Delivery) report.Value { return report.Text(d.State) }},
	{Name: "attempts", Value: func(d *storage.Delivery) report.Value { return report.Int(int64(d.Attempts)) }},
	{Name: "tried_at", Value: func(d *storage.Delivery) report.Value { return report.Time(d.TriedAt) }},
	{Name: "error", Value: func(d *storage.Delivery) report.Value { return report.Text(d.Error).If(d.Error != "") }},
}

func deliveryList(all []storage.Delivery) report.Value {
	objects := make([]json.RawMessage, len(all))
	for i := range all {
		objects[i] = report.AppendObject(nil, deliveries, &all[i])
	}
	list, _ := json.Marshal(objects) // each is valid
	return report.Object(string(list))
}

// deliverySummary names each receiver that lacks a message, and the reason.
func deliverySummary(all []storage.Delivery) string {
	var faults []string
	named := map[string]bool{}
	for _, d := range all {
		if d.State == storage.DeliveryDelivered || named[d.Receiver] {
			continue
		}
		named[d.Receiver] = true
		switch {
		case d.Error == "":
			faults = append(faults, fmt.Sprintf("%s %s", d.Receiver, d.State))
		case d.State == storage.DeliveryPending:
			faults = append(faults, fmt.Sprintf("%s failing: %s", d.Receiver, d.Error))
		default:
			faults = append(faults, fmt.Sprintf("%s %s: %s", d.Receiver, d.State, d.Error))
		}
	}
	if len(faults) == 0 {
		return string(storage.DeliveryDelivered)
	}
	return strings.Join(faults, "; ")
}
