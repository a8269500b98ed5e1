package plugin

import (
	"bytes"
	"errors"
	"io"
	"math"
	"net"
	"time"

	"github.com/gorilla/websocket"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/storage"
)

// mochi publishes a will only when the reader's read fails. Its own ways of
// ending a connection, DisconnectClient and Stop, lose the will if they land
// while a packet is being handled. So a session is always ended by making the
// read fail, and the reader does the rest.

// linger is how long a reader or a last write gets before the connection is
// closed without it.
const linger = 200 * time.Millisecond

// farewells are what an MQTT 5 client is told when the hook ends its session.
var farewells = map[storage.EndReason]packets.Code{
	storage.EndTimeout:      packets.ErrKeepAliveTimeout,
	storage.EndTakenOver:    packets.ErrSessionTakenOver,
	storage.EndKicked:       packets.ErrAdministrativeAction,
	storage.EndSlowConsumer: packets.ErrQuotaExceeded,
	storage.EndShutdown:     packets.ErrServerShuttingDown,
}

// goodbyeWith encodes a DISCONNECT. Before MQTT 5, only clients may send one.
func (s *session) goodbyeWith(code byte, properties packets.Properties) []byte {
	if s.client.Properties.ProtocolVersion < 5 {
		return nil
	}
	pk := packets.Packet{
		FixedHeader:     packets.FixedHeader{Type: packets.Disconnect},
		ProtocolVersion: 5,
		ReasonCode:      code,
		Properties:      properties,
		Mods:            packets.Mods{MaxSize: s.client.Properties.Props.MaximumPacketSize},
	}
	var buf bytes.Buffer
	_ = pk.DisconnectEncode(&buf) // cannot fail
	return buf.Bytes()
}

func (s *session) goodbyeFor(reason storage.EndReason) []byte {
	if code, ok := farewells[reason]; ok {
		return s.goodbyeWith(code.Code, packets.Properties{})
	}
	return nil
}

// end settles why the session ended, unless that has been settled.
func (s *session) end(reason storage.EndReason, goodbye []byte) {
	s.hook.mu.Lock()
	defer s.hook.mu.Unlock()
	s.endLocked(reason, goodbye)
}

func (s *session) endLocked(reason storage.EndReason, goodbye []byte) {
	if s.ended() {
		return
	}
	if s.prev != nil {
		s.prev.evictLocked(storage.EndTakenOver)
	}
	s.begin()
	s.stopWatching()
	s.goodbye.Store(&goodbye)

	h := s.hook
	now := h.calendar.now()
	r := s.describe()
	r.EndedAt, r.Duration, r.EndReason = h.calendar.date(now), now.Sub(s.began), reason
	if r.LastSeenAt.After(r.EndedAt) {
		r.LastSeenAt = r.EndedAt // a busy wheel rounds it up
	}
	if reason == storage.EndDisconnect && s.device != nil {
		r.Sleep = s.treatment.Value().wakeLimit
	}
	if s.cause != nil {
		h.emit(*s.cause)
	} else if reason == storage.EndTimeout {
		if spoke := r.LastSeenAt.Add(-s.unheard); spoke.After(r.ConnectedAt) {
			r.LastSeenAt = spoke
		}
		h.emit(s.timeout(r.LastSeenAt, r.EndedAt, r.Timeout, true))
	}
	h.openCount--
	h.emit(Ended{r})
	h.presence.closeFeed(s)
	h.presence.detach(s, r)
}

func (s *session) stopWatching() {
	s.lease.Stop()
	if trial := s.trial.Load(); trial != nil {
		trial.Stop()
	}
}

// evict ends the session and sends its reader home. It does not block.
func (s *session) evict(reason storage.EndReason) {
	s.hook.mu.Lock()
	defer s.hook.mu.Unlock()
	s.evictLocked(reason)
}

func (s *session) evictLocked(reason storage.EndReason) {
	s.endLocked(reason, s.goodbyeFor(reason))
	s.interruptLocked()
}

// interrupt makes the reader's read fail. In case the reader is held up in some
// hook, it also arranges to hang up without it.
func (s *session) interrupt() {
	s.hook.mu.Lock()
	defer s.hook.mu.Unlock()
	s.interruptLocked()
}

func (s *session) interruptLocked() {
	if s.hangUpSoon == nil {
		s.hangUpSoon = time.AfterFunc(linger, s.hangUp)
		_ = s.conn.SetReadDeadline(time.Unix(1, 0))
	}
}

// hangUp says goodbye and closes the connection, without waiting for the peer.
func (s *session) hangUp() {
	var goodbye []byte
	if p := s.goodbye.Load(); p != nil && s.accepted.Load() { // [MQTT-3.14.0-1]
		goodbye = *p
	}
	s.out.close(goodbye)
}

// finish ends a session whose reader has returned with err.
func (s *session) finish(err error) {
	if !s.ended() {
		s.end(s.diagnose(err))
	}
	s.hangUp()
	if expiry := s.client.Properties.Props.SessionExpiryInterval; expiry != math.MaxUint32 { // which is never
		s.hook.nap.expectExpiry(expiry)
	}
	if !s.tailed {
		s.leave()
	}
}

// diagnose finds why a session that nobody evicted is over.
func (s *session) diagnose(err error) (storage.EndReason, []byte) {
	reason := storage.EndConnectionLost
	code, isCode := errors.AsType[packets.Code](err)
	switch cause := s.client.StopCause(); {
	case errors.Is(cause, packets.ErrServerShuttingDown):
		reason = storage.EndShutdown
	case err == nil, !errors.Is(cause, err), code == packets.ErrRejectPacket:
		reason = storage.EndKicked // by another hook, or by a call of Client.Stop
	case isCode:
		return storage.EndProtocolError, s.goodbyeWith(code.Code, packets.Properties{})
	case !isTransportError(err):
		return storage.EndProtocolError, s.goodbyeWith(packets.ErrMalformedPacket.Code, packets.Properties{})
	case s.ousted.Load():
		reason = storage.EndTakenOver
	}
	return reason, s.goodbyeFor(reason)
}

func isTransportError(err error) bool {
	_, isNet := errors.AsType[net.Error](err)
	_, isWebsocket := errors.AsType[*websocket.CloseError](err)
	return isNet || isWebsocket ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe)
}

// reasonFor reads the reason code of a DISCONNECT that mochi, or the program
// around it, is sending.
func reasonFor(code byte) storage.EndReason {
	switch code {
	case packets.ErrServerShuttingDown.Code:
		return storage.EndShutdown
	case packets.ErrSessionTakenOver.Code:
		return storage.EndTakenOver
	case packets.ErrMalformedPacket.Code, packets.ErrProtocolViolation.Code, packets.ErrNotAuthorized.Code,
		packets.ErrTopicNameInvalid.Code, packets.ErrReceiveMaximum.Code, packets.ErrTopicAliasInvalid.Code,
		packets.ErrPacketTooLarge.Code:
		return storage.EndProtocolError
	}
	return storage.EndKicked
}
