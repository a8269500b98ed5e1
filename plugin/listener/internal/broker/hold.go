package broker

import (
	"math"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
)

// If the state is kept on disk, acknowledged means stored. An acknowledgement is held
// until the batch with its change has been committed, and so are those behind it,
// since they must keep their order [MQTT-4.6.0-2]. Nothing else waits: the client is
// still read, its pings are answered, and it is sent messages.

// maxHeld is as many as a client has packet ids. Past it, its next PUBLISH waits.
const maxHeld = math.MaxUint16

type held struct {
	acks    []heldAck
	bytes   int // of those that are encoded
	subacks int // among them, which no message overtakes
}

type heldAck struct {
	ack
	batch  session.Batch
	suback bool
}

// queueAck sends an acknowledgement once a batch is on disk.
func (c *conn) queueAck(a ack, batch session.Batch) { c.queueOrHold(heldAck{ack: a, batch: batch}) }

func (c *conn) queueOrHold(a heldAck) {
	switch {
	case a.kind == 0 && a.encoded == nil:
	case (c.rare == nil || c.rare.held.acks == nil) && c.broker.store.Committed(a.batch):
		c.stream.Queue(a.append, nil)
	default:
		h := &c.extras().held
		h.acks = append(h.acks, a)
		h.bytes += len(a.encoded)
		if a.suback {
			h.subacks++
		}
		if len(h.acks) > 4*maxHeld || h.bytes > maxUnsent && len(h.acks) > 1 {
			c.fail(packets.ErrQuotaExceeded)
		}
	}
}

// releaseAcks sends those that need wait no longer. The connection gets a turn when
// the next may not.
func (c *conn) releaseAcks() {
	if c.rare == nil {
		return
	}
	h := &c.rare.held
	for ; len(h.acks) > 0; h.acks = h.acks[1:] {
		a := &h.acks[0]
		if !c.broker.store.Await(&c.handle, a.batch) {
			return
		}
		c.stream.Queue(a.append, nil)
		h.bytes -= len(a.encoded)
		if a.suback {
			h.subacks--
		}
	}
	h.acks = nil
}

func (c *conn) holdsSuback() bool { return c.rare != nil && c.rare.held.subacks > 0 }
