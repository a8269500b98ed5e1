// Package columns names the fields of each record, once, for the command line
// and the HTTP API. Names, order and nulls are those of the audit's tables.
package columns

import (
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

// name is the column for what the inventory calls a device. It comes late in exports,
// which leaves the other columns where scripts expect them.
func name[T any](of func(*T) string) report.Column[T] {
	return report.Column[T]{Name: "name", Heading: "NAME", After: "client_id",
		Value: func(row *T) report.Value { return report.Text(of(row)).If(of(row) != "") }}
}

// Timeouts are the columns of a timeout. One that is not yet in the audit has no id.
var Timeouts = []report.Column[storage.Timeout]{
	{Name: "id",
		Value: func(t *storage.Timeout) report.Value { return report.Int(t.ID).If(t.ID != 0) }},
	{Name: "session_id",
		Value: func(t *storage.Timeout) report.Value { return report.Int(t.SessionID) }},
	{Name: "client_id", Heading: "CLIENT",
		Value: func(t *storage.Timeout) report.Value { return report.Text(t.ClientID) }},
	{Name: "kind", Heading: "KIND", Spare: true,
		Value: func(t *storage.Timeout) report.Value { return report.Text(t.Kind) }},
	{Name: "timeout_ms", Heading: "LIMIT", Spare: true,
		Value: func(t *storage.Timeout) report.Value { return report.Millis(t.Limit) }},
	{Name: "last_seen_at",
		Value: func(t *storage.Timeout) report.Value { return report.Time(t.LastSeenAt) }},
	{Name: "last_packet", Heading: "LAST PACKET", Spare: true,
		Value: func(t *storage.Timeout) report.Value { return report.Text(t.LastPacket) }},
	{Name: "timed_out_at", Heading: "TIMED OUT (UTC)",
		Value: func(t *storage.Timeout) report.Value { return report.Time(t.TimedOutAt) }},
	{Name: "silent_ms", Heading: "SILENT",
		Value: func(t *storage.Timeout) report.Value { return report.Millis(t.Silence) }},
	{Name: "remote_addr", Heading: "ADDRESS", Spare: true,
		Value: func(t *storage.Timeout) report.Value { return report.Text(t.RemoteAddr) }},
	{Name: "enforced", Heading: "DROPPED",
		Value: func(t *storage.Timeout) report.Value { return report.Bool(t.Enforced) }},
	{Name: "node", Heading: "NODE",
		Value: func(t *storage.Timeout) report.Value { return report.Text(t.Node) }},
	name(func(t *storage.Timeout) string { return t.Name }),
	{Name: "topic",
		Value: func(t *storage.Timeout) report.Value { return report.Text(t.Topic).If(t.Topic != "") }},
}

// Sessions are the columns of a session.
var Sessions = []report.Column[storage.Session]{
	{Name: "id",
		Value: func(s *storage.Session) report.Value { return report.Int(s.ID) }},
	{Name: "client_id", Heading: "CLIENT",
		Value: func(s *storage.Session) report.Value { return report.Text(s.ClientID) }},
	{Name: "username",
		Value: func(s *storage.Session) report.Value { return report.Text(s.Username) }},
	{Name: "remote_addr", Heading: "ADDRESS", Spare: true,
		Value: func(s *storage.Session) report.Value { return report.Text(s.RemoteAddr) }},
	{Name: "listener",
		Value: func(s *storage.Session) report.Value { return report.Text(s.Listener) }},
	{Name: "protocol", Heading: "MQTT", Spare: true,
		Value: func(s *storage.Session) report.Value { return report.Text(s.Protocol.String()) }},
	{Name: "keepalive_s", Heading: "KEEPALIVE", Spare: true,
		Value: func(s *storage.Session) report.Value { return report.Seconds(s.Keepalive) }},
	{Name: "timeout_ms",
		Value: func(s *storage.Session) report.Value { return report.Millis(s.Timeout).If(s.Timeout != 0) }},
	{Name: "connected_at", Heading: "CONNECTED (UTC)",
		Value: func(s *storage.Session) report.Value { return report.Time(s.ConnectedAt) }},
	{Name: "last_seen_at", Heading: "LAST SEEN (UTC)", Spare: true,
		Value: func(s *storage.Session) report.Value { return report.Time(s.LastSeenAt) }},
	{Name: "expires_at",
		Value: func(s *storage.Session) report.Value { return report.Time(s.ExpiresAt()) }},
	{Name: "ended_at",
		Value: func(s *storage.Session) report.Value { return report.Time(s.EndedAt) }},
	{Name: "duration_ms", Heading: "LASTED",
		Value: func(s *storage.Session) report.Value { return report.Millis(s.Duration).If(s.EndReason != "") }},
	{Name: "end_reason", Heading: "ENDED BY",
		Value: func(s *storage.Session) report.Value { return report.Text(s.EndReason).If(s.EndReason != "") }},
	{Name: "node", Heading: "NODE",
		Value: func(s *storage.Session) report.Value { return report.Text(s.Node) }},
	name(func(s *storage.Session) string { return s.Name }),
	{Name: "mqtt_client_id",
		Value: func(s *storage.Session) report.Value { return report.Text(s.MQTTClientID).If(s.MQTTClientID != "") }},
}

// Stalls are the columns of a stall.
var Stalls = []report.Column[storage.Stall]{
	{Name: "ended_at",
		Value: func(s *storage.Stall) report.Value { return report.Time(s.EndedAt) }},
	{Name: "duration_ms",
		Value: func(s *storage.Stall) report.Value { return report.Millis(s.Duration) }},
}

// Devices are the columns of a device.
var Devices = []report.Column[storage.Device]{
	{Name: "client_id", Heading: "CLIENT",
		Value: func(d *storage.Device) report.Value { return report.Text(d.ClientID) }},
	{Name: "state", Heading: "STATE",
		Value: func(d *storage.Device) report.Value { return report.Text(d.State) }},
	{Name: "reason", Heading: "WHY",
		Value: func(d *storage.Device) report.Value { return report.Text(d.Reason).If(d.Reason != "") }},
	{Name: "since_at", Heading: "SINCE (UTC)",
		Value: func(d *storage.Device) report.Value { return report.Time(d.Since) }},
	{Name: "last_seen_at", Heading: "LAST HEARD (UTC)", Spare: true,
		Value: func(d *storage.Device) report.Value { return report.Time(d.LastSeenAt) }},
	{Name: "group_name", Heading: "GROUP", Spare: true,
		Value: func(d *storage.Device) report.Value { return report.Text(d.Group).If(d.Group != "") }},
	{Name: "problem",
		Value: func(d *storage.Device) report.Value { return report.Bool(d.Problem()) }},
	{Name: "flapping",
		Value: func(d *storage.Device) report.Value { return report.Bool(d.Flapping) }},
	{Name: "rival_addr",
		Value: func(d *storage.Device) report.Value { return report.Text(d.RivalAddr).If(d.RivalAddr != "") }},
	{Name: "remote_addr", Heading: "ADDRESS", Spare: true,
		Value: func(d *storage.Device) report.Value {
			return report.Text(d.RemoteAddr).If(d.State != storage.NeverSeen)
		}},
	{Name: "username",
		Value: func(d *storage.Device) report.Value { return report.Text(d.Username).If(d.State != storage.NeverSeen) }},
	{Name: "session_id",
		Value: func(d *storage.Device) report.Value { return report.Int(d.SessionID).If(d.State != storage.NeverSeen) }},
	{Name: "seq",
		Value: func(d *storage.Device) report.Value { return report.Int(d.Seq) }},
	{Name: "node", Heading: "NODE",
		Value: func(d *storage.Device) report.Value { return report.Text(d.Node).If(d.State != storage.NeverSeen) }},
	name(func(d *storage.Device) string { return d.Name }),
	{Name: "gateway",
		Value: func(d *storage.Device) report.Value { return report.Text(d.Gateway).If(d.Gateway != "") }},
	{Name: "labels",
		Value: func(d *storage.Device) report.Value { return report.Object(d.Labels) }},
}
