package plugin

import (
	"slices"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/internal/stock"
	"github.com/keepwatch/keepwatch/storage"
)

// A RefusalError is what a hook's OnConnect returns, wrapped or not, to tell the audit
// why it refuses a client on keepwatch's listeners. Its fields are Reason, a
// storage.RefusalReason, and Detail, which must hold no secret. The text of any other
// error is not stored.
type RefusalError = link.RefusalError

var _ link.Recorder = (*Hook)(nil)

// RecordRefusal counts one refused connection, and ignores the times and the count
// of r. keepwatch's listeners call it for each of theirs, and on mochi's the hook counts
// those that get a CONNACK. Call it only for others.
func (h *Hook) RecordRefusal(r storage.Refusal) {
	if !slices.Contains(storage.RefusalReasons(), r.Reason) {
		r.Reason = storage.RefusedHook
	}
	h.refusals.Refuse(r)
}

// RecordDenial counts one publish that the ACL denied. keepwatch's listeners call it
// for each of theirs. On mochi's, the hook that denies it must, as package auth does.
func (h *Hook) RecordDenial(cl *mqtt.Client, topic string) { h.refusals.Deny(link.Describe(cl), topic) }

// OnPacketEncode counts the refusals on mochi's own listeners, until the first client
// that is admitted there brings the adapter, which takes that over.
func (h *Hook) OnPacketEncode(cl *mqtt.Client, pk packets.Packet) packets.Packet {
	stock.NoteRefusal(h.opts.Server, cl, &pk)
	return pk
}
