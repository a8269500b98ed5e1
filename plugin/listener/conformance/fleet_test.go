package conformance

import (
	"maps"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
)

// A fleet plays moves to a broker, one at a time, and collects all that each one
// causes. Clients acknowledge what they get, unless they connected with deaf=1.
type fleet struct {
	*broker
	online map[string]*client
	move   move
	got    map[string][]packet
}

func newFleet(b *broker) *fleet { return &fleet{broker: b, online: map[string]*client{}} }

func (f *fleet) play(m move) map[string][]packet {
	f.move, f.got = m, map[string][]packet{}
	switch c, p := f.online[m.id], parsePacket(m.packet); p.kind {
	case "CONNECT":
		next, connack := f.connect(strings.TrimPrefix(m.packet, "CONNECT") + " client=" + m.id)
		if c != nil {
			f.awaitEnd(m.id)
		}
		f.online[m.id] = next
		if connack.opts.Has("present") {
			f.got[m.id] = append(f.got[m.id], parsePacket("CONNACK present"))
		}
		next.send(parsePacket("SUBSCRIBE $mark/" + m.id))
	case hangUp:
		require.NoError(f.t, c.conn.(interface{ CloseWrite() error }).CloseWrite())
		f.awaitEnd(m.id)
	case "DISCONNECT":
		c.send(p)
		f.awaitEnd(m.id)
	default:
		c.send(p)
	}
	if f.online[m.id] != nil { // first, so that its move is complete before the others are asked
		f.drain(m.id)
	}
	for _, id := range slices.Sorted(maps.Keys(f.online)) {
		f.drain(id)
	}
	return f.got
}

// awaitEnd returns once a client's connection is over, and its will is out.
func (f *fleet) awaitEnd(id string) {
	for c := f.online[id]; c.next().kind != hangUp; {
	}
	delete(f.online, id)
	if f.disconnected != nil {
		require.Equal(f.t, id, <-f.disconnected)
	}
}

// drain reads until a client gets a message that it sent to itself, and again as
// long as it has had to answer something.
func (f *fleet) drain(id string) {
	c, mark := f.online[id], "$mark/"+id
	// Retained messages come in any order, so would be sent again in any order.
	deaf := c.connect.opts.Has("deaf") && !strings.HasPrefix(f.move.packet, "SUBSCRIBE")
	for again := true; again; {
		again = false
		c.send(parsePacket("PUBLISH " + mark + " x"))
		for p := c.next(); p.kind != "PUBLISH" || p.args[0] != mark; p = c.next() {
			require.NotEqual(f.t, hangUp, p.kind, "%s closed %s after %v", f.url, id, f.got[id])
			answer := answerTo(p, deaf)
			if answer != "" {
				c.send(p.reply(answer))
				again = true
			}
			// Acknowledgements have no order among messages, so the scripts check them.
			if p.kind == "PUBLISH" || strings.HasSuffix(p.kind, "SUBACK") {
				f.got[id] = append(f.got[id], p)
			}
		}
	}
}

func answerTo(p packet, deaf bool) string {
	switch {
	case p.kind == "PUBLISH" && !deaf:
		return []string{"", "PUBACK", "PUBREC"}[p.number("qos")]
	case p.kind == "PUBREC":
		return "PUBREL"
	case p.kind == "PUBREL":
		return "PUBCOMP"
	default:
		return ""
	}
}
