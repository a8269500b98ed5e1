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
	return h.provides>>call&1 != 0
}

func provides(opts *Options) uint64 {
	var wanted uint64 = 1<<mqtt.OnStarted | 1<<mqtt.OnSessionEstablish | 1<<mqtt.OnSessionEstablished |
		1<<mqtt.OnPacketRead | 1<<mqtt.OnPacketEncode | 1<<mqtt.OnACLCheck | 1<<mqtt.OnQosPublish | 1<<mqtt.OnPublishDropped |
		1<<mqtt.OnRetainPublished | 1<<mqtt.OnWill | 1<<mqtt.OnWillSent | 1<<mqtt.OnDisconnect | 1<<mqtt.OnClientExpired
	if opts.Presence != nil {
		wanted |= presenceCalls
	}
	if opts.LazySweeps {
		wanted |= 1 << mqtt.OnSysInfoTick
	}
	return wanted
}

// OnStarted adds the hook's tail, now that the other hooks are in place.
func (h *Hook) OnStarted() {
	h.tailed.Store(h.opts.Server.AddHook(new(tail), nil) == nil)
	h.nap.started.Store(true)
	if h.presence != nil {
		h.dropForgedPresence()
	}
}

// OnSessionEstablish grants a lease to a client that has passed authentication.
func (h *Hook) OnSessionEstablish(cl *mqtt.Client, _ packets.Packet) {
	if !cl.Closed() { // by another hook; mochi would never call again
		h.newSession(cl).takeTurn()
	}
}

// OnSessionEstablished notes that CONNACK is out, and OnDisconnect will follow.
func (h *Hook) OnSessionEstablished(cl *mqtt.Client, _ packets.Packet) {
	if s := sessionOf(cl); s != nil {
		s.accept()
	}
}

// OnPacketRead renews the lease. Unlike OnPublish, it sees every packet,
// including those that the ACL goes on to deny.
func (h *Hook) OnPacketRead(cl *mqtt.Client, pk packets.Packet) (packets.Packet, error) {
	if pk.FixedHeader.Type == packets.Connect {
		return pk, nil
	}
	s := sessionOf(cl)
	if s == nil {
		return pk, nil
	}
	if !s.heard(pk.FixedHeader.Type) {
		return pk, packets.ErrRejectPacket // fails the read
	}
	h.nap.expectExpiry(pk.Properties.MessageExpiryInterval)
	if pk.FixedHeader.Qos == 2 && cl.Properties.ProtocolVersion < 5 {
		cl.State.Inflight.IncreaseReceiveQuota() // MQTT 3 is told of no Receive Maximum
	}
	switch pk.FixedHeader.Type {
	case packets.Publish, packets.Pubrel, packets.Subscribe, packets.Unsubscribe:
		pk.PacketID = s.ids.inbound(cl, pk.PacketID, pk.FixedHeader.Type)
	case packets.Puback, packets.Pubcomp, packets.Pubrec:
		if pk.FixedHeader.Type != packets.Pubrec || pk.ReasonCode >= packets.ErrUnspecifiedError.Code {
			s.pushback.acked.Add(1)
			s.out.acknowledged(pk.PacketID)
		}
	case packets.Disconnect:
		// One that asks to keep a session that had no expiry is a protocol error.
		if pk.Properties.SessionExpiryInterval == 0 || !endsWithConnection(cl) {
			s.end(storage.EndDisconnect, nil)
		}
	}
	return pk, nil
}

// OnACLCheck allows nothing, which leaves the answer to the other hooks. It is
// mochi's only call before it queues a message at QoS 0 for the subscriber cl.
func (h *Hook) OnACLCheck(cl *mqtt.Client, _ string, write bool) bool {
	if write {
		return false
	}
	if s := sessionOf(cl); s != nil {
		s.awaitResume()
		s.awaitWriter(s.bookable())
	}
	return false
}

// OnQosPublish runs on a publisher's goroutine, before mochi queues its message
// for the subscriber cl.
func (h *Hook) OnQosPublish(cl *mqtt.Client, pk packets.Packet, _ int64, _ int) {
	s := sessionOf(cl)
	if s == nil || pk.FixedHeader.Type != packets.Publish && pk.FixedHeader.Type != packets.Pubrel {
		return
	}
	s.ids.latest.Store(uint32(pk.PacketID))
	if pk.FixedHeader.Type != packets.Publish || pk.FixedHeader.Dup {
		return
	}
	if cl.IsTakenOver() {
		h.forward(cl, pk)
		return
	}
	s.intake.free() // until the tail, since this hook and others may take long
	// Retained messages come from the client's own reader, and are paced below.
	if !s.answersSubscribe(pk) && !s.ended() {
		s.pushBack(pk.Origin)
	}
}

func (s *session) answersSubscribe(pk packets.Packet) bool {
	return pk.FixedHeader.Retain && byte(s.activity.Load()) == packets.Subscribe
}

// OnRetainPublished runs on the reader, and keeps a new subscription to the
// client's pace. mochi would queue all that match at once, and drop the excess.
func (h *Hook) OnRetainPublished(cl *mqtt.Client, _ packets.Packet) {
	s := sessionOf(cl)
	if s == nil {
		return
	}
	s.awaitWriter(false) // in case an earlier hook answers OnACLCheck
	if s.out.congested() {
		s.activity.And(^uint32(handling)) // it is the device that is being waited for
		s.out.waitForPeer()
	}
}

// OnPublishDropped warns of a message that found mochi's queue full.
func (h *Hook) OnPublishDropped(cl *mqtt.Client, _ packets.Packet) {
	if s := sessionOf(cl); s != nil {
		s.intake.free()
	}
	h.warnOfDrops(cl)
}

// OnPacketEncode runs before mochi takes the client's lock to write.
func (h *Hook) OnPacketEncode(cl *mqtt.Client, pk packets.Packet) packets.Packet {
	if pk.FixedHeader.Type == packets.Connack {
		return pk
	}
	s := sessionOf(cl)
	if s == nil {
		return pk
	}
	switch pk.FixedHeader.Type {
	case packets.Publish:
		tooLarge := pk.Mods.MaxSize != 0 && s.discardIfTooLarge(pk)
		// Only the client's own writer waits here. Duplicates come from its
		// reader, when a session resumes, and mochi bounds their number.
		if !pk.FixedHeader.Dup {
			if pk.Created != 0 { // or it was written directly, as presence is
				s.intake.free()
			}
			s.awaitOutbox()
		}
		if tooLarge { // mochi would return without flushing what it has gathered
			return packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}}
		}
	case packets.Pubrel:
		cl.State.Inflight.IncreaseReceiveQuota() // mochi charges the client for our message
	case packets.Puback, packets.Pubrec, packets.Pubcomp, packets.Suback, packets.Unsuback:
		pk.PacketID = s.ids.outbound(&pk)
	case packets.Disconnect:
		// The session sends this itself. mochi would send it to an MQTT 3
		// client too, or leave it behind in its write buffer.
		s.end(reasonFor(pk.ReasonCode), s.goodbyeWith(pk.ReasonCode, pk.Properties))
		s.interrupt()
		if pk.ReasonCode == packets.ErrServerShuttingDown.Code {
			h.dismiss(cl.ID)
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

// OnWillSent forgets a will that was delayed.
func (h *Hook) OnWillSent(cl *mqtt.Client, _ packets.Packet) {
	if s := sessionOf(cl); s != nil {
		s.will.Store(nil)
	}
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

// A tail is a second hook, for what has to come after all the others.
type tail struct{ mqtt.HookBase }

func (*tail) ID() string { return "keepwatch-tail" }

func (*tail) Provides(call byte) bool {
	return call == mqtt.OnACLCheck || call == mqtt.OnQosPublish || call == mqtt.OnWill || call == mqtt.OnDisconnect
}

// OnACLCheck gets this far only if every other hook has denied the topic.
func (*tail) OnACLCheck(cl *mqtt.Client, _ string, write bool) bool {
	if s := sessionOf(cl); s != nil && !write {
		s.intake.free()
	}
	return false
}

// OnQosPublish is the last call before mochi queues a message above QoS 0.
func (*tail) OnQosPublish(cl *mqtt.Client, pk packets.Packet, _ int64, _ int) {
	if s := sessionOf(cl); s != nil && pk.FixedHeader.Type == packets.Publish && !pk.FixedHeader.Dup {
		if !s.answersSubscribe(pk) {
			turn := s.intake.theLine().assured // a step lets all its waiters go at once
			turn <- struct{}{}
			defer func() { <-turn }()
			if int(s.out.queue.assured.Load()) > s.hook.maxPending()*3/4 && !s.ended() {
				s.pushBack(pk.Origin)
			}
		}
		s.awaitWriter(true)
	}
}

// OnWill sees the will as the other hooks have left it.
func (*tail) OnWill(cl *mqtt.Client, will mqtt.Will) (mqtt.Will, error) {
	if s := sessionOf(cl); s != nil {
		s.noteWill(will)
	}
	return will, nil
}

// OnDisconnect lets the next connection begin, now that every hook has seen
// this one end.
func (*tail) OnDisconnect(cl *mqtt.Client, _ error, _ bool) {
	if s := sessionOf(cl); s != nil {
		s.leave()
	}
}
