package conformance

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The codes that a server may send, in MQTT 3 and in MQTT 5.
var (
	codes3 = map[string]string{"CONNACK": "00 01 02 03 04 05", "SUBACK": "00 01 02 80"}
	codes5 = map[string]string{
		"CONNACK":    "00 80 81 82 83 84 85 86 87 88 89 8a 8c 90 95 97 99 9a 9b 9c 9d 9f",
		"PUBACK":     "00 10 80 83 87 90 91 97 99",
		"PUBREC":     "00 10 80 83 87 90 91 97 99",
		"PUBREL":     "00 92",
		"PUBCOMP":    "00 92",
		"SUBACK":     "00 01 02 80 83 87 8f 91 97 9e a1 a2",
		"UNSUBACK":   "00 11 80 83 87 8f 91",
		"DISCONNECT": "00 80 81 82 83 87 89 8b 8d 8e 8f 90 93 94 95 96 97 98 99 9a 9b 9c 9d 9e 9f a0 a1 a2",
	}
)

// A reader takes apart a packet from the server, and notes the first thing in it
// that the specification forbids.
type reader struct {
	packet
	version int
	rest    []byte
	err     error
}

func decode(raw []byte, version int) (packet, error) {
	r := reader{packet: packet{kind: kinds[raw[0]>>4], opts: url.Values{}}, version: version, rest: raw[1:]}
	r.varint()
	flags := int(raw[0] & 15)
	switch r.kind {
	case "PUBLISH":
		r.publish(flags)
	case "CONNACK":
		present := r.integer(1)
		r.check(present <= 1, "reserved bits")
		r.set("present", present)
		r.code()
		r.properties()
	case "SUBACK", "UNSUBACK":
		r.id()
		r.properties()
		for len(r.rest) > 0 {
			r.code()
		}
	case "PUBACK", "PUBREC", "PUBREL", "PUBCOMP":
		r.id()
		r.outcome()
	case "DISCONNECT":
		r.check(version == v5, "no place in MQTT 3")
		r.outcome()
	default:
		r.check(r.kind == "PINGRESP", "a type that the server has no cause to send")
	}
	if r.kind == "PUBREL" {
		flags ^= 2
	}
	r.check(r.kind == "PUBLISH" || flags == 0, "wrong flags")
	r.check(len(r.rest) == 0, "bytes left over")
	if r.err != nil {
		return r.packet, fmt.Errorf("%s with %w: % .60x", r.kind, r.err, raw)
	}
	return r.packet, nil
}

func (r *reader) publish(flags int) {
	qos := flags >> 1 & 3
	r.check(qos < 3, "QoS 3")
	r.check(qos > 0 || flags&8 == 0, "DUP at QoS 0")
	r.set("dup", flags&8)
	r.set("retain", flags&1)
	topic := r.value(asString)
	if qos > 0 {
		r.opts.Set("qos", strconv.Itoa(qos))
		r.id()
	}
	r.properties()
	r.args = []string{topic, string(r.take(len(r.rest)))}
}

// outcome reads a code and properties that may be left out. Success, with or
// without subscribers, is not kept.
func (r *reader) outcome() {
	if len(r.rest) > 0 {
		r.code()
		r.args = slices.DeleteFunc(r.args, func(code string) bool { return code < "80" })
	}
	if len(r.rest) > 0 {
		r.properties()
	}
}

func (r *reader) code() {
	code, allowed := fmt.Sprintf("%02x", r.integer(1)), codes3
	if r.version == v5 {
		allowed = codes5
	}
	r.check(strings.Contains(allowed[r.kind], code), "the code "+code)
	r.args = append(r.args, code)
}

func (r *reader) properties() {
	if r.version != v5 {
		return
	}
	all := r.take(r.varint())
	after := r.rest
	for r.rest = all; len(r.rest) > 0; {
		id := byte(r.integer(1))
		i := slices.IndexFunc(properties, func(p property) bool { return p.id == id })
		if i < 0 {
			r.check(false, "an unknown property")
			break
		}
		prop := properties[i]
		r.check(slices.Contains(strings.Fields(prop.in), r.kind), "the property "+prop.name)
		r.check(prop.name == "user" || prop.name == "sub-id" || !r.opts.Has(prop.name), prop.name+" twice")
		r.opts.Add(prop.name, r.value(prop.form))
	}
	r.rest = after
}

func (r *reader) value(f form) string {
	switch f {
	case asBinary:
		return string(r.take(r.integer(2)))
	case asString:
		s := r.value(asBinary)
		r.check(utf8.ValidString(s) && !strings.Contains(s, "\x00"), "a bad string")
		return s
	case asPair:
		return r.value(asString) + ":" + r.value(asString)
	case asVarint:
		return strconv.Itoa(r.varint())
	default:
		return strconv.Itoa(r.integer(int(f)))
	}
}

func (r *reader) id() {
	r.opts.Set("id", r.value(2))
	r.check(r.number("id") != 0, "packet id 0")
}

func (r *reader) set(name string, bit int) {
	if bit != 0 {
		r.opts.Set(name, "")
	}
}

func (r *reader) varint() int {
	n, size := binary.Uvarint(r.rest)
	shortest := len(binary.AppendUvarint(nil, n))
	r.check(size == shortest && size <= 4, "a bad variable-length integer")
	r.take(shortest)
	return int(n)
}

func (r *reader) integer(size int) (n int) {
	for _, b := range r.take(size) {
		n = n<<8 | int(b)
	}
	return n
}

func (r *reader) take(n int) []byte {
	r.check(n <= len(r.rest), "too few bytes")
	taken := r.rest[:min(n, len(r.rest))]
	r.rest = r.rest[len(taken):]
	return taken
}

func (r *reader) check(ok bool, otherwise string) {
	if !ok && r.err == nil {
		r.err = errors.New(otherwise)
	}
}
