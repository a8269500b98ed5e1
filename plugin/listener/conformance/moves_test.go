package conformance

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// A move is a packet that a client sends, or hangUp.
type move struct{ id, packet string }

// A dealer makes up moves. It steers clear of three faults of Mosquitto 2.0, which
// would change all that follows them. The scripts cover those cases.
type dealer struct {
	*rand.Rand
	n       int               // of the move, which makes its payload unique
	online  map[string]packet // the CONNECT of each client that is
	options map[string]string // by client and filter
}

// randomMoves returns n moves of four clients, which change version between connections.
func randomMoves(seed uint64, n int) (moves []move) {
	d := dealer{Rand: rand.New(rand.NewPCG(seed, 0)), online: map[string]packet{}, options: map[string]string{}}
	for d.n = range n {
		id := d.one("a", "b", "c", "d")
		moves = append(moves, move{id, d.deal(id)})
	}
	return moves
}

func (d *dealer) deal(id string) string {
	switch roll := d.IntN(100); {
	case d.online[id].kind == "" || roll < 6:
		return d.connect(id)
	case roll < 16:
		delete(d.online, id)
		return d.one(hangUp, hangUp, "DISCONNECT", "DISCONNECT 04")
	case roll < 40:
		return d.subscribe(id)
	case roll < 47:
		return "UNSUBSCRIBE " + d.filter() + d.maybe(d.filter())
	case roll < 51:
		return "PUBLISH " + d.topic() + ` "" retain`
	default:
		return fmt.Sprintf("PUBLISH %s m%d qos=%d", d.topic(), d.n, d.IntN(3)) + d.maybe("retain") + d.properties("")
	}
}

func (d *dealer) connect(id string) string {
	will := fmt.Sprintf("will=%s:will%d will-qos=%d", d.topic(), d.n, d.IntN(3)) + d.maybe("will-retain") + d.properties("will-")
	text := "CONNECT level=" + d.one("4", "5") + d.maybe("deaf=1") + d.maybe(will)
	// Mosquitto loses the will of a connection whose session is taken over. [MQTT-3.1.2-8]
	if !d.online[id].opts.Has("will") && d.IntN(4) > 0 {
		text += " keep"
	}
	d.online[id] = parsePacket(text)
	return text
}

func (d *dealer) subscribe(id string) string {
	filter, old := d.filter(), d.online[id].number("level") != v5
	// Mosquitto keeps the options of a subscription that is replaced. [MQTT-3.8.4-3]
	options, known := d.options[id+filter]
	if !known && !old {
		options = d.maybe("no-local") + d.maybe("as-published")
	}
	d.options[id+filter] = options
	handling := d.IntN(3)
	switch {
	case old && options != "":
		return "UNSUBSCRIBE " + filter
	case strings.Contains(options, "no-local"):
		handling = 2 // Mosquitto sends a client its own retained messages. [MQTT-3.8.3-3]
	}
	return fmt.Sprintf("SUBSCRIBE %s qos=%d handling=%d", filter, d.IntN(3), handling) + options + d.maybe(fmt.Sprint("sub-id=", d.n))
}

func (d *dealer) properties(prefix string) (all string) {
	for p := range strings.FieldsSeq("format=1 expiry=3600 content-type=c response-topic=r correlation=%00 user=k:2 user=k:1") {
		all += d.maybe(prefix + p)
	}
	return all
}

func (d *dealer) topic() string { return d.one("a", "b", "a/a", "a/b", "a/b/c", "a/", "/a", "$x/a") }

func (d *dealer) filter() string {
	return d.one(d.topic(), d.one("#", "+", "a/#", "a/+", "+/a", "+/+/#", "$x/#"))
}

func (d *dealer) one(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d *dealer) maybe(option string) string { return d.one("", "", " "+option) }
