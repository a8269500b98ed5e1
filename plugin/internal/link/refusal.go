package link

import (
	"errors"
	"strings"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/storage"
)

// A Recorder is the hook, as those who refuse something find it with [FindHook].
type Recorder interface {
	RecordRefusal(storage.Refusal)
	RecordDenial(cl *mqtt.Client, topic string)
}

// A Listener is one of keepwatch's. It tells the [Recorder] of its refusals itself.
type Listener interface {
	listeners.Listener
	Native()
}

// IsNative reports whether a client has come by a [Listener]. Unlike [Of], it answers
// from the first packet on.
func IsNative(server *mqtt.Server, cl *mqtt.Client) bool {
	l, _ := server.Listeners.Get(cl.Net.Listener)
	_, ok := l.(Listener)
	return ok
}

// A RefusalError says why a connection is refused, in words that are fit for the audit.
type RefusalError struct {
	Reason storage.RefusalReason
	Detail string
}

func (e RefusalError) Error() string { return e.Detail }

// Explain returns what the audit should say of a CONNECT that failed with err. The text
// of an unknown error is left out, since a hook may have put a password in it.
func Explain(err error) RefusalError {
	if e, ok := errors.AsType[RefusalError](err); ok {
		return e
	}
	if code, ok := errors.AsType[packets.Code](err); ok {
		return RefusalError{reasonOf(code), code.Reason}
	}
	return RefusalError{storage.RefusedHook, "a hook refused it"}
}

func reasonOf(code packets.Code) storage.RefusalReason {
	if code == packets.ErrRejectPacket {
		return storage.RefusedHook
	}
	switch code.Code {
	case packets.ErrBadUsernameOrPassword.Code, packets.ErrNotAuthorized.Code,
		packets.ErrMalformedUsernameOrPassword.Code, packets.Err3NotAuthorized.Code:
		return storage.RefusedPassword
	case packets.ErrClientIdentifierNotValid.Code, packets.Err3ClientIdentifierNotValid.Code:
		return storage.RefusedClientID
	case packets.ErrServerBusy.Code, packets.ErrServerUnavailable.Code, packets.Err3ServerUnavailable.Code,
		packets.ErrQuotaExceeded.Code, packets.ErrPacketTooLarge.Code, packets.ErrConnectionRateExceeded.Code:
		return storage.RefusedLimit
	case packets.ErrBanned.Code, packets.ErrImplementationSpecificError.Code,
		packets.ErrUseAnotherServer.Code, packets.ErrServerMoved.Code:
		return storage.RefusedHook
	}
	return storage.RefusedProtocol
}

// Of returns the refusal of a client that has sent CONNECT.
func (e RefusalError) Of(cl *mqtt.Client) storage.Refusal {
	return storage.Refusal{Tally: Describe(cl), Reason: e.Reason, Detail: e.Detail, Listener: cl.Net.Listener}
}

// Describe returns who a client says that it is. An id that the server made up is left out.
func Describe(cl *mqtt.Client) storage.Tally {
	t := storage.Tally{Username: string(cl.Properties.Username), RemoteAddr: cl.Net.Remote}
	if cl.Properties.Props.AssignedClientID == "" {
		t.ClientID = cl.ID
	}
	return t
}

// On mochi's own listeners, the hook learns of a refusal from its CONNACK, whose code
// says little. Content Type carries the rest: CONNACK has none, so it is never sent.

// Properties returns those of a CONNACK that refuses a client for e.
func (e RefusalError) Properties() *packets.Properties {
	return &packets.Properties{ContentType: string(e.Reason) + " " + e.Detail}
}

// ExplainConnack is [Explain] for a CONNACK that refuses a client.
func ExplainConnack(pk *packets.Packet) RefusalError {
	if reason, detail, ok := strings.Cut(pk.Properties.ContentType, " "); ok {
		return RefusalError{storage.RefusalReason(reason), detail}
	}
	return Explain(packets.Code{Code: pk.ReasonCode, Reason: pk.Properties.ReasonString})
}
