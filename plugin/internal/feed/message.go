package feed

import (
	"encoding/json"
	"net/url"
	"strings"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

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

// Matches reports whether a filter subscribes to the presence of any device.
func Matches(filter string) bool {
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

// A report is the JSON form of a status.
type report struct {
	ClientID  string            `json:"client_id"`
	Name      string            `json:"name,omitempty"`
	State     storage.State     `json:"state"`
	Reason    storage.EndReason `json:"reason"`
	Since     string            `json:"since"`
	LastSeen  *string           `json:"last_seen"` // null if it was never seen
	Seq       int64             `json:"seq"`
	Node      string            `json:"node,omitempty"`
	Group     string            `json:"group,omitempty"`
	Gateway   string            `json:"gateway,omitempty"`
	Flags     []string          `json:"flags,omitempty"`
	Addresses []string          `json:"addresses,omitempty"`
}

// payload returns a status as JSON. That of a forgotten device is empty, which is how
// MQTT clears a retained message.
func payload(st *presence.Status, withNode bool) []byte {
	if st.Forgotten() {
		return nil
	}
	c := st.Condition()
	r := report{ClientID: st.ID, Name: st.Name, State: c.State, Reason: c.Reason, Since: date(st.Since), Seq: st.Seq, Group: c.Group, Gateway: c.Gateway}
	if c.State != storage.NeverSeen {
		r.LastSeen = new(date(st.LastSeen))
	}
	if withNode {
		r.Node = c.Node
	}
	if c.Flapping {
		r.Flags = append(r.Flags, "flapping")
	}
	if c.InConflict() {
		r.Flags, r.Addresses = append(r.Flags, "id_conflict"), []string{c.Rivals[0], c.Rivals[1]}
	}
	encoded, _ := json.Marshal(r) // strings and numbers cannot fail
	return encoded
}

func date(unixMilli int64) string {
	return time.UnixMilli(unixMilli).UTC().Format("2006-01-02T15:04:05.000Z")
}
