package lease

import (
	"errors"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/internal/socket"
	"github.com/keepwatch/keepwatch/storage"
)

// A session ends in one of three ways, and the first to come gives the reason: the
// broker evicts it, the client sends DISCONNECT, or its connection closes.

// disconnectCodes are what an MQTT 5 client is told when it is evicted.
var disconnectCodes = map[storage.EndReason]packets.Code{
	storage.EndTimeout:   packets.ErrKeepAliveTimeout,
	storage.EndTakenOver: packets.ErrSessionTakenOver,
	storage.EndKicked:    packets.ErrAdministrativeAction,
	storage.EndShutdown:  packets.ErrServerShuttingDown,
}

// EvictLocked ends the session and closes its connection, without waiting for that.
func (l *Lease) EvictLocked(reason storage.EndReason) {
	if l.step != ended {
		l.conn.End(disconnectCodes[reason])
		l.finish(l.describeEnd(reason))
	}
}

// TimeOutLocked evicts an open session for a timeout other than its keepalive's.
func (l *Lease) TimeOutLocked(timeout storage.Timeout) {
	l.conn.End(packets.ErrAdministrativeAction) // 0x8D would blame its keepalive
	l.table.line.Events.Emit(event.TimedOut{Timeout: timeout})
	l.finish(l.describeEnd(storage.EndTimeout))
}

// Disconnected ends the session because the client has sent DISCONNECT. It reports
// false if the session ended first; the packet must then be dropped, or it would
// cancel the will.
func (l *Lease) Disconnected() bool { return l.endAs(storage.EndDisconnect, nil) }

// Closed ends the session because its connection has. The cause is what link.Native
// describes.
func (l *Lease) Closed(cause error) { l.endAs(reasonFor(cause), cause) }

// endAs takes the mutex itself. It reports whether the session had yet to end.
func (l *Lease) endAs(reason storage.EndReason, cause error) bool {
	l.table.line.Lock()
	defer l.table.line.Unlock()
	if l.step == ended {
		return false
	}
	r := l.describeEnd(reason)
	if reason == storage.EndProtocolError {
		l.table.line.Events.Record(event.ProtocolError{Session: r, Cause: cause})
	}
	l.finish(r)
	return true
}

// describeEnd returns the last record of a session that ends now. One that still
// waits its turn begins first, so that each end has a beginning.
func (l *Lease) describeEnd(reason storage.EndReason) storage.Session {
	if l.step == queued {
		l.begin()
	}
	l.stopWatching()
	return l.describeAsEnded(reason)
}

func (l *Lease) describeAsEnded(reason storage.EndReason) storage.Session {
	clock := &l.table.line.Clock
	now := clock.Now()
	r := l.DescribeLocked()
	r.EndedAt, r.Duration, r.EndReason = clock.Date(now), now.Sub(l.began), reason
	if r.LastSeenAt.After(r.EndedAt) {
		r.LastSeenAt = r.EndedAt // a busy wheel rounds it up
	}
	if !l.device.SleepsAfterLocked(reason) {
		r.Sleep = 0
	}
	return r
}

// finish reports the end that r describes.
func (l *Lease) finish(r storage.Session) {
	t := l.table
	l.step = ended
	t.open--
	t.line.Events.Emit(event.Ended{Session: r})
	stays := l.quit()
	if devices := t.config.Devices; devices != nil && !stays {
		next := t.newest[l.client.ID]
		devices.DetachLocked(&l.device, r, next != l && next != nil && next.client.deviceID() == r.ClientID)
	}
}

// reasonFor says why a session that nobody evicted is over.
func reasonFor(cause error) storage.EndReason {
	code, isCode := errors.AsType[packets.Code](cause)
	switch {
	case !isCode && socket.IsLost(cause):
		return storage.EndConnectionLost
	case !isCode:
		return storage.EndKicked // by a call of Client.Stop
	case code == link.ErrSlowConsumer:
		return storage.EndSlowConsumer
	case code == packets.ErrRejectPacket:
		return storage.EndKicked // by another hook
	}

	switch code.Code {
	case packets.ErrServerShuttingDown.Code:
		return storage.EndShutdown
	case packets.ErrSessionTakenOver.Code:
		return storage.EndTakenOver
	case packets.ErrMalformedPacket.Code, packets.ErrProtocolViolation.Code, packets.ErrImplementationSpecificError.Code,
		packets.ErrNotAuthorized.Code, packets.ErrBadAuthenticationMethod.Code, packets.ErrTopicFilterInvalid.Code,
		packets.ErrTopicNameInvalid.Code, packets.ErrReceiveMaximum.Code, packets.ErrTopicAliasInvalid.Code,
		packets.ErrPacketTooLarge.Code, packets.ErrPayloadFormatInvalid.Code, packets.ErrRetainNotSupported.Code,
		packets.ErrQosNotSupported.Code, packets.ErrSharedSubscriptionsNotSupported.Code,
		packets.ErrSubscriptionIdentifiersNotSupported.Code, packets.ErrWildcardSubscriptionsNotSupported.Code:
		return storage.EndProtocolError
	}
	return storage.EndKicked // by a call of Server.DisconnectClient
}
