package broker

import (
	"crypto/tls"
	"errors"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/proxy"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/transport"
	"github.com/keepwatch/keepwatch/storage"
)

var (
	errHandshakeTimeout = link.RefusalError{Reason: storage.RefusedTimeout, Detail: "no CONNECT came in time"}
	errHandshakeLimit   = link.RefusalError{Reason: storage.RefusedLimit, Detail: "too many sockets had yet to send CONNECT"}
)

// noteRefusal follows the end of a connection that was never admitted. That was no
// refusal if the client left by itself, had sent nothing, or was a proxy's health check.
func (c *conn) noteRefusal(cause error) {
	switch {
	case errors.Is(cause, packets.ErrServerShuttingDown):
	case c.rare != nil && c.rare.refused: // and noted then
	case c.client != nil:
		r := link.Explain(cause).Of(c.client)
		if errors.Is(cause, errTooDeep) {
			r.Reason = storage.RefusedLimit
		}
		c.record(r)
	case transport.IsHangUp(cause), proxy.IsCheck(c.stream.Socket):
	case errors.Is(cause, errHandshakeTimeout), errors.Is(cause, errHandshakeLimit):
		if len(c.unread) > 0 || c.stream.BeganHandshake() || proxy.InHeader(c.stream.Socket) {
			why := link.Explain(cause)
			c.record(storage.Refusal{Reason: why.Reason, Detail: why.Detail})
		}
	default:
		c.record(c.explainHandshake(cause))
	}
}

// explainHandshake describes a failure that came before any CONNECT.
func (c *conn) explainHandshake(err error) storage.Refusal {
	if bad, ok := errors.AsType[proxy.Error](err); ok {
		return storage.Refusal{Reason: storage.RefusedProxy, Detail: bad.Error()}
	}
	r := storage.Refusal{Reason: storage.RefusedProtocol, Detail: err.Error()}
	if secure := c.stream.TLS(); secure == nil || secure.ConnectionState().HandshakeComplete {
		return r
	}
	r.Reason = storage.RefusedTLS
	if strings.Contains(r.Detail, "bad record MAC") { // under TLS 1.3, OpenSSL sends its alert before it has turned encryption on
		r.Detail += "; the client probably does not trust the broker's certificate"
	}
	if strings.Contains(r.Detail, "certificate") { // package tls has no type for a missing one, nor for the client's alerts
		r.Reason = storage.RefusedCertificate
	}
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok && len(bad.UnverifiedCertificates) > 0 {
		r.Username = bad.UnverifiedCertificates[0].Subject.CommonName
	}
	return r
}

func (c *conn) record(r storage.Refusal) {
	if recorder, ok := link.FindHook[link.Recorder](c.broker.server); ok {
		r.Listener = c.entrance.Name
		if r.RemoteAddr == "" {
			r.RemoteAddr = c.RemoteAddr().String()
		}
		recorder.RecordRefusal(r)
	}
}

func (c *conn) noteDenial(topic string) {
	if recorder, ok := link.FindHook[link.Recorder](c.broker.server); ok {
		recorder.RecordDenial(c.client, topic)
	}
}
