package auth

import (
	"bytes"
	"sync/atomic"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

// A tail is a second hook, added when the first client connects. It therefore
// runs after keepwatch's hook has waited for an id's old connection to end,
// whichever of the two was added first.
type tail struct {
	mqtt.HookBase
	hook *Hook
}

func (*tail) ID() string { return "keepwatch-auth-tail" }

func (*tail) Provides(call byte) bool { return call == mqtt.OnSessionEstablish }

// OnSessionEstablish strips the session that a client is about to inherit.
// mochi hands it to whoever has the id, and resends its messages unchecked.
func (t *tail) OnSessionEstablish(cl *mqtt.Client, _ packets.Packet) {
	server, rules := t.hook.server, t.hook.rules.Load()
	old, ok := server.Clients.Get(cl.ID)
	if !ok || rules.acl == nil {
		return
	}
	if !bytes.Equal(old.Properties.Username, cl.Properties.Username) {
		server.UnsubscribeClient(old)
		old.ClearInflights()
		if old.Closed() { // or mochi has yet to find it and end it
			server.Clients.Delete(cl.ID)
		}
		return
	}
	for _, pk := range old.State.Inflight.GetAll(false) {
		// Acknowledgements wait here too, and have no topic.
		if pk.TopicName != "" && !rules.mayRead(cl, pk.TopicName) && old.State.Inflight.Delete(pk.PacketID) {
			atomic.AddInt64(&server.Info.Inflight, -1)
		}
	}
}
