package conformance

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Protocol levels.
const (
	v31  = 3
	v311 = 4
	v5   = 5
)

var kinds = []string{
	"", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP",
	"SUBSCRIBE", "SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH",
}

// switches are the options that have no value.
var switches = strings.Fields("dup retain present keep resume will-retain no-local as-published")

// A packet is an MQTT packet as a script writes it.
type packet struct {
	kind string
	args []string   // topic and payload, filters, or codes
	opts url.Values // flags, the packet id, and properties
}

func parsePacket(text string) packet {
	words := strings.Fields(text)
	p := packet{kind: words[0], opts: url.Values{}}
	for _, word := range words[1:] {
		name, value, isOption := strings.Cut(word, "=")
		if isOption || slices.Contains(switches, word) {
			p.opts.Add(name, unescape(value))
		} else {
			p.args = append(p.args, unescape(word))
		}
	}
	return p
}

func unescape(word string) string {
	if word == `""` {
		return ""
	}
	return must(url.PathUnescape(word))
}

// String gives the same text for packets that mean the same.
func (p packet) String() string {
	words := []string{p.kind}
	for _, arg := range p.args {
		words = append(words, strconv.Quote(arg))
	}
	for _, name := range slices.Sorted(maps.Keys(p.opts)) {
		values := p.opts[name]
		if name == "sub-id" { // their order means nothing
			values = slices.Sorted(slices.Values(values))
		}
		for _, value := range values {
			if name != "qos" || value != "0" {
				words = append(words, strings.TrimSuffix(name+"="+value, "="))
			}
		}
	}
	return strings.Join(words, " ")
}

// number returns an option's value, or 0 if it is absent.
func (p packet) number(name string) int {
	if !p.opts.Has(name) {
		return 0
	}
	return must(strconv.Atoi(p.opts.Get(name)))
}

// bit returns mask if an option is present.
func (p packet) bit(name string, mask int) int {
	if p.opts.Has(name) {
		return mask
	}
	return 0
}

// reply returns an acknowledgement of p.
func (p packet) reply(kind string) packet {
	return parsePacket(kind + " id=" + p.opts.Get("id"))
}

// must is for mistakes in a script.
func must[T any](v T, err error) T {
	if err != nil {
		panic(fmt.Errorf("bad script: %w", err))
	}
	return v
}

// A form is how a property's value is encoded. 1, 2 and 4 are integers of so many bytes.
type form int

const (
	asVarint form = 5 + iota
	asString
	asBinary
	asPair // written key:value
)

type property struct {
	id   byte
	name string
	form form
	in   string // the packets in which a server may send it
}

const anyAck = "CONNACK PUBACK PUBREC PUBREL PUBCOMP SUBACK UNSUBACK DISCONNECT AUTH"

var properties = []property{
	{0x01, "format", 1, "PUBLISH"},
	{0x02, "expiry", 4, "PUBLISH"},
	{0x03, "content-type", asString, "PUBLISH"},
	{0x08, "response-topic", asString, "PUBLISH"},
	{0x09, "correlation", asBinary, "PUBLISH"},
	{0x0b, "sub-id", asVarint, "PUBLISH"},
	{0x11, "session-expiry", 4, "CONNACK"},
	{0x12, "assigned-id", asString, "CONNACK"},
	{0x13, "server-keepalive", 2, "CONNACK"},
	{0x15, "auth-method", asString, "CONNACK AUTH"},
	{0x16, "auth-data", asBinary, "CONNACK AUTH"},
	{0x17, "problem-info", 1, ""},
	{0x18, "delay", 4, ""},
	{0x19, "want-response-info", 1, ""},
	{0x1a, "response-info", asString, "CONNACK"},
	{0x1c, "server-reference", asString, "CONNACK DISCONNECT"},
	{0x1f, "reason", asString, anyAck},
	{0x21, "receive-max", 2, "CONNACK"},
	{0x22, "alias-max", 2, "CONNACK"},
	{0x23, "alias", 2, "PUBLISH"},
	{0x24, "max-qos", 1, "CONNACK"},
	{0x25, "retain-available", 1, "CONNACK"},
	{0x26, "user", asPair, "PUBLISH " + anyAck},
	{0x27, "max-size", 4, "CONNACK"},
	{0x28, "wildcards-available", 1, "CONNACK"},
	{0x29, "sub-ids-available", 1, "CONNACK"},
	{0x2a, "shared-available", 1, "CONNACK"},
}
