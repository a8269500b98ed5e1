package conformance

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
)

// A writer builds packets. It checks nothing, since many are meant to be wrong.
type writer struct {
	version int
	bytes   []byte
}

func encode(p packet, version int) []byte {
	w := writer{version: version}
	first := slices.Index(kinds, p.kind) << 4
	switch p.kind {
	case "CONNECT":
		w.connect(p)
	case "PUBLISH":
		first |= p.bit("dup", 8) | p.number("qos")<<1 | p.bit("retain", 1)
		w.string(p.args[0])
		if p.number("qos") > 0 {
			w.id(p)
		}
		w.properties(p, "")
		w.bytes = append(w.bytes, p.args[1]...)
	case "SUBSCRIBE", "UNSUBSCRIBE":
		first |= 2
		w.id(p)
		w.properties(p, "")
		w.filters(p)
	case "PUBREL":
		first |= 2
		fallthrough
	case "PUBACK", "PUBREC", "PUBCOMP":
		w.id(p)
		fallthrough
	default:
		if version == v5 && len(p.args) > 0 {
			w.bytes = append(w.bytes, must(hex.DecodeString(p.args[0]))...)
			w.properties(p, "")
		}
	}
	return frame(byte(first), w.bytes)
}

// encodeHex encodes bytes that a script spells out.
func encodeHex(text string) []byte {
	var w writer
	words := strings.Fields(text)
	for _, word := range words {
		if word[0] == '\'' {
			w.string(unescape(strings.Trim(word, "'")))
		} else {
			w.bytes = append(w.bytes, must(hex.DecodeString(strings.TrimSuffix(word, ":")))...)
		}
	}
	if strings.HasSuffix(words[0], ":") {
		return frame(w.bytes[0], w.bytes[1:])
	}
	return w.bytes
}

func frame(first byte, body []byte) []byte {
	return append(binary.AppendUvarint([]byte{first}, uint64(len(body))), body...)
}

func (w *writer) connect(p packet) {
	name := "MQTT"
	if w.version == v31 {
		name = "MQIsdp"
	}
	w.string(name)
	w.integer(1, w.version|p.bit("bridge", 0x80))
	w.integer(1, p.bit("username", 0x80)|p.bit("password", 0x40)|p.bit("will-retain", 0x20)|
		p.number("will-qos")<<3|p.bit("will", 4)|(2^p.bit("resume", 2)))
	w.integer(2, p.number("keepalive"))
	w.properties(p, "")
	w.string(p.opts.Get("client"))
	if p.opts.Has("will") {
		topic, payload, _ := strings.Cut(p.opts.Get("will"), ":")
		w.properties(p, "will-")
		w.string(topic)
		w.string(payload)
	}
	for _, s := range slices.Concat(p.opts["username"], p.opts["password"]) {
		w.string(s)
	}
}

// filters gives each filter its own QoS if there are several, as in qos=0 qos=2.
func (w *writer) filters(p packet) {
	for i, filter := range p.args {
		w.string(filter)
		if p.kind == "UNSUBSCRIBE" {
			continue
		}
		options := 0
		if qos := p.opts["qos"]; i < len(qos) {
			options = must(strconv.Atoi(qos[i]))
		}
		if w.version == v5 {
			options |= p.bit("no-local", 4) | p.bit("as-published", 8) | p.number("handling")<<4
		}
		w.integer(1, options)
	}
}

func (w *writer) properties(p packet, prefix string) {
	if w.version != v5 {
		return
	}
	var all writer
	for _, prop := range properties {
		for _, value := range p.opts[prefix+prop.name] {
			all.bytes = append(all.bytes, prop.id)
			all.value(prop.form, value)
		}
	}
	w.bytes = append(binary.AppendUvarint(w.bytes, uint64(len(all.bytes))), all.bytes...)
}

func (w *writer) value(f form, value string) {
	switch f {
	case asString, asBinary:
		w.string(value)
	case asPair:
		key, value, _ := strings.Cut(value, ":")
		w.string(key)
		w.string(value)
	case asVarint:
		w.bytes = binary.AppendUvarint(w.bytes, must(strconv.ParseUint(value, 10, 32)))
	default:
		w.integer(int(f), int(must(strconv.ParseUint(value, 10, 32))))
	}
}

func (w *writer) id(p packet) { w.value(2, cmp.Or(p.opts.Get("id"), "1")) }

func (w *writer) integer(size, n int) {
	w.bytes = append(w.bytes, binary.BigEndian.AppendUint32(nil, uint32(n))[4-size:]...)
}

func (w *writer) string(s string) {
	w.integer(2, len(s))
	w.bytes = append(w.bytes, s...)
}
