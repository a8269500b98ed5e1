package plugin

import (
	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/storage"
)

// This file holds the methods that mochi calls, in the order of a connection's
// life. They are exported for mochi alone.

// Provides reports which of mochi's calls the hook wants.
func (h *Hook) Provides(call byte) bool {
	const wanted uint64 = 1<<mqtt.OnSessionEstablish | 1<<mqtt.OnSessionEstablished |
		1<<mqtt.OnPacketRead | 1<<mqtt.OnPacketEncode |
		1<<mqtt.OnWill | 1<<mqtt.OnDisconnect | 1<<mqtt.OnClientExpired
	return wanted>>call&1 != 0
}

// OnSessionEstablish grants a lease to a client that has passed authentication.
func (h *Hook) OnSessionEstablish(cl *mqtt.Client, _ packets.Packet) {
	h.newSession(cl).takeTurn()
}

// OnSessionEstablished notes that CONNACK is out, and OnDisconnect will follow.
func (h *Hook) OnSessionEstablished(cl *mqtt.Client, _ packets.Packet) {
	if s := sessionOf(cl); s != nil {
		s.accepted.Store(true)
	}
}

// OnPacketRead renews the lease. Unlike OnPublish, it sees every packet,
// including those that the ACL goes on to deny.
func (h *Hook) OnPacketRead(cl *mqtt.Client, pk packets.Packet) (packets.Packet, error) {
	if pk.FixedHeader.Type == packets.Connect {
		return pk, nil
	}
	if s := sessionOf(cl); s != nil {
		if !s.heard(pk.FixedHeader.Type) {
			return pk, packets.ErrRejectPacket // fails the read
		}
		if pk.FixedHeader.Type == packets.Disconnect {
			s.end(storage.EndDisconnect, nil)
		}
	}
	return pk, nil
}

// OnPacketEncode runs before mochi takes the client's lock to write.
func (h *Hook) OnPacketEncode(cl *mqtt.Client, pk packets.Packet) packets.Packet {
	switch pk.FixedHeader.Type {
	case packets.Publish:
		// Only the client's own writer waits here. Duplicates come from its
		// reader, when a session resumes, and mochi bounds their number.
		if s := sessionOf(cl); s != nil && !pk.FixedHeader.Dup {
			s.out.wait()
		}
	case packets.Disconnect:
		// The session sends this itself. mochi would send it to an MQTT 3
		// client too, or leave it behind in its write buffer.
		if s := sessionOf(cl); s != nil {
			s.end(reasonFor(pk.ReasonCode), s.goodbyeWith(pk.ReasonCode, pk.Properties))
			s.interrupt()
		}
	}
	return pk
}

// OnWill runs on the reader, after its read has failed.
func (h *Hook) OnWill(cl *mqtt.Client, will mqtt.Will) (mqtt.Will, error) {
	if s := sessionOf(cl); s != nil {
		s.activity.Or(handling)
		if s.ended() {
			s.hangUp() // on time, however long the will takes
		}
		s.timeWill()
		if !s.ousted.Load() {
			h.wills.wait()
		}
	}
	return will, nil
}

// OnDisconnect records why a session ended, if that is not known yet.
func (h *Hook) OnDisconnect(cl *mqtt.Client, err error, _ bool) {
	if s := sessionOf(cl); s != nil {
		s.finish(err)
	}
}

// OnClientExpired discards an expired session's subscriptions. mochi leaves
// them in its index, for the next client with that id to inherit.
func (h *Hook) OnClientExpired(cl *mqtt.Client) { h.discardState(cl) }

// discardState drops a client's subscriptions and messages, and reports true,
// unless another client has taken its id.
func (h *Hook) discardState(cl *mqtt.Client) bool {
	if current, _ := h.opts.Server.Clients.Get(cl.ID); current != cl {
		return false
	}
	cl.ClearInflights()
	h.opts.Server.UnsubscribeClient(cl)
	return true
}
