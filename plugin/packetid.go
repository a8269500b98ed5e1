package plugin

import (
	"maps"
	"sync"
	"sync/atomic"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

// Each side of a connection numbers its own packets [MQTT-2.2.1], but mochi keeps
// both in one table. A client's PUBLISH then deletes the unacknowledged message
// to it that has the same id, and its SUBSCRIBE is refused. So a client's id that
// could collide is replaced on the way in, and put back in the answer.

// upcomingIDs after the latest may be given out while a packet is being handled.
const upcomingIDs = 1024

type packetIDs struct {
	latest  atomic.Uint32 // of mochi's own to this client; 0 if there has been none
	renamed atomic.Bool   // the maps exist

	mu           sync.Mutex
	inner, outer map[uint16]uint16 // mochi's id by the client's, and the reverse
}

// inbound returns the id under which mochi is to see one of the client's packets.
func (p *packetIDs) inbound(cl *mqtt.Client, id uint16, packetType byte) uint16 {
	latest := uint16(p.latest.Load())
	if id == 0 || latest == 0 {
		return id
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if inner, ok := p.inner[id]; ok {
		return inner
	}
	_, lent := p.outer[id]
	stored, taken := cl.State.Inflight.Get(id)
	switch {
	case lent:
	case packetType == packets.Pubrel, taken && stored.FixedHeader.Type == packets.Pubrec:
		return id // it goes on with a delivery that began under its own id
	case !taken && id-latest > upcomingIDs:
		return id
	}

	for inner := latest + 1<<15; inner != latest; inner++ {
		_, lent := p.outer[inner]
		if _, taken := cl.State.Inflight.Get(inner); inner != 0 && !lent && !taken {
			if !p.renamed.Swap(true) {
				p.inner, p.outer = map[uint16]uint16{}, map[uint16]uint16{}
			}
			p.inner[id], p.outer[inner] = inner, id
			return inner
		}
	}
	return id
}

// outbound returns the client's own id for an answer to it.
func (p *packetIDs) outbound(answer *packets.Packet) uint16 {
	if !p.renamed.Load() {
		return answer.PacketID
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	id, ok := p.outer[answer.PacketID]
	if !ok {
		return answer.PacketID
	}
	// After a PUBREC comes a PUBREL, unless it refused a new message.
	if answer.FixedHeader.Type != packets.Pubrec ||
		answer.ReasonCode >= packets.ErrUnspecifiedError.Code && answer.ReasonCode != packets.ErrPacketIdentifierInUse.Code {
		delete(p.inner, id)
		delete(p.outer, answer.PacketID)
	}
	return id
}

// resume takes over the ids of a session's last connection.
func (p *packetIDs) resume(old *packetIDs) {
	old.mu.Lock()
	defer old.mu.Unlock()
	p.inner, p.outer = maps.Clone(old.inner), maps.Clone(old.outer)
	p.renamed.Store(old.renamed.Load())
	p.latest.Store(old.latest.Load())
}
