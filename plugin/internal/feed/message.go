package feed

import (
	"net/url"
	"strings"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/plugin/internal/presence"
	"github.com/keepwatch/keepwatch/storage"
)

// Topic is followed, in a device's topic, by its escaped id.
const Topic = "$keepwatch/devices/"

func topicOf(deviceID string) string { return Topic + topic.Escape(deviceID) }

// Reserved reports whether a subscriber to all presence and alerts would get a topic.
func Reserved(name string) bool {
	return strings.HasPrefix(name, Topic) || name == Topic[:len(Topic)-1] || isAlertTopic(name)
}

// matchesPresence reports whether a filter subscribes to the presence of any device.
func matchesPresence(filter string) bool {
	_, ok := watchedBy(filter)
	return ok
}

// MatchesShared reports whether a filter is a shared subscription to presence or alerts.
func MatchesShared(filter string) bool {
	if !mqtt.IsSharedFilter(filter) {
		return false
	}
	parts := strings.SplitN(filter, "/", 3)
	return len(parts) == 3 && isServed(parts[2])
}

// watchedBy returns the device whose presence a filter matches, or "" for all.
func watchedBy(filter string) (deviceID string, ok bool) {
	if !strings.HasPrefix(filter, "$keepwatch/") {
		return "", false
	}
	if levels := strings.SplitN(filter, "/", 4); len(levels) > 2 && levels[2] != "+" && levels[2] != "#" {
		deviceID, _ = url.PathUnescape(levels[2])
		return deviceID, deviceID != "" && topic.Match(filter, topicOf(deviceID))
	}
	return "", topic.Match(filter, Topic+"any")
}

func (d delivery) message(name string, withNode bool) packets.Packet {
	return message(d.to.Subscription, name, payload(d.status, withNode), d.retained)
}

// payload returns a status as JSON. That of a forgotten device is empty, which is how
// MQTT clears a retained message.
func payload(st *presence.Status, withNode bool) []byte {
	if st.Forgotten() {
		return nil
	}
	c := st.Condition()
	o := make(object, 0, 192+len(st.ID)+len(st.Name)+len(c.Group)+len(c.Gateway))
	o.add("client_id", report.Text(st.ID))
	o.addIfSet("name", st.Name)
	o.add("state", report.Text(c.State))
	o.add("reason", report.Text(c.Reason))
	o.add("since", report.Time(time.UnixMilli(st.Since)))
	o.add("last_seen", report.Time(time.UnixMilli(st.LastSeen)).If(c.State != storage.NeverSeen))
	o.add("seq", report.Int(st.Seq))
	if withNode {
		o.addIfSet("node", c.Node)
	}
	o.addIfSet("group", c.Group)
	o.addIfSet("gateway", c.Gateway)

	var flags []string
	if c.Flapping {
		flags = append(flags, "flapping")
	}
	if c.InConflict() {
		flags = append(flags, "id_conflict")
	}
	if flags != nil {
		o.add("flags", report.List(flags))
	}
	if c.InConflict() {
		o.add("addresses", report.List([]string{c.Rivals[0], c.Rivals[1]}))
	}
	return append(o, '}')
}

// An object is JSON that lacks its closing brace.
type object []byte

func (o *object) add(key string, v report.Value) {
	before := `,"`
	if len(*o) == 0 {
		before = `{"`
	}
	*o = v.AppendJSON(append(append(append(*o, before...), key...), `":`...))
}

func (o *object) addIfSet(key, text string) {
	if text != "" {
		o.add(key, report.Text(text))
	}
}
