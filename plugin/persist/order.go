package persist

import (
	"cmp"
	"errors"
	"slices"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

// ResumeInOrder has a session's queued messages resent in the order in which
// they came [MQTT-4.6.0-1], with or without [Attach]. mochi sorts them only by
// the second of their creation, in 16 bits.
//
// It overwrites that field, for which mochi has no other use as long as messages
// have no maximum age. It therefore refuses a server that gives them one.
func ResumeInOrder(server *mqtt.Server) error {
	if server.Options.Capabilities.MaximumMessageExpiryInterval != 0 {
		return errors.New("to resume sessions in order, set the server's MaximumMessageExpiryInterval to 0")
	}
	return server.AddHook(&order{server: server}, nil)
}

type order struct {
	mqtt.HookBase
	server *mqtt.Server
}

func (*order) ID() string              { return "keepwatch-resume-in-order" }
func (*order) Provides(call byte) bool { return call == mqtt.OnSessionEstablish }

func (o *order) OnSessionEstablish(cl *mqtt.Client, _ packets.Packet) {
	old, ok := o.server.Clients.Get(cl.ID)
	if !ok {
		return
	}
	queue := old.State.Inflight.GetAll(false)
	slices.SortFunc(queue, func(a, b packets.Packet) int {
		return cmp.Or(cmp.Compare(a.Created, b.Created), cmp.Compare(a.PacketID, b.PacketID))
	})
	for i, pk := range queue {
		pk.Created = int64(i)
		old.State.Inflight.Set(pk)
	}
}
