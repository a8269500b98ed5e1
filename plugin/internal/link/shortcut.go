package link

import mqtt "github.com/mochi-mqtt/server/v2"

// Shortcuts spare a hook of keepwatch's the two calls that come with every message. A
// packet is nearly 1 KB, and mochi's interface copies it into a hook and out again,
// which costs more than all that these hooks do with it.
//
// The listener tries a shortcut first, if it is not nil. It reports true if it has done
// all that the hook's method would, and false to have that method called.
type Shortcuts struct {
	OnPacketRead func(cl *mqtt.Client, packetType byte) (done bool)
	OnPublish    func(cl *mqtt.Client, topic string, erases bool) (done bool) // see [Erases]
}

// Erases reports whether a PUBLISH takes back a retained message.
func Erases(retain bool, payload []byte) bool { return retain && len(payload) == 0 }

// A ShortcutHolder is embedded in a hook that has [Shortcuts]. It exports nothing.
type ShortcutHolder struct {
	hook      mqtt.Hook
	shortcuts Shortcuts
}

func (s *ShortcutHolder) holder() *ShortcutHolder { return s }

// HoldShortcuts returns what a hook assigns to its holder, in Init.
func HoldShortcuts(h mqtt.Hook, s Shortcuts) ShortcutHolder { return ShortcutHolder{h, s} }

// ShortcutsOf returns a hook's shortcuts. A hook that embeds one of keepwatch's has
// none, since it may have methods of its own.
func ShortcutsOf(h mqtt.Hook) Shortcuts {
	if holding, ok := h.(interface{ holder() *ShortcutHolder }); ok {
		if s := holding.holder(); s.hook == h {
			return s.shortcuts
		}
	}
	return Shortcuts{}
}
