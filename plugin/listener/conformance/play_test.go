package conformance

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// lateness is how long after its time a will or an expiry may come.
const lateness = 50 * time.Millisecond

func TestScripts(t *testing.T) {
	forEachPlay(t, loadScripts(t, "*"), func(t *testing.T, s *script, version int, row line) {
		fakeclock.Test(t, func(t *testing.T) {
			newPlayer(t, version, servePipes(t, s), true).play(s, row)
		})
	})
}

// Real sockets are read by other code than pipes are. These scripts can be played
// on them, because no step depends on one that goes unanswered.
func TestPacketsOverTCP(t *testing.T) {
	forEachPlay(t, loadScripts(t, "packets"), func(t *testing.T, s *script, version int, row line) {
		address := serveTCP(t)
		dial := func() net.Conn {
			conn, err := net.Dial("tcp", address)
			require.NoError(t, err)
			return conn
		}
		newPlayer(t, version, dial, false).play(s, row)
	})
}

func forEachPlay(t *testing.T, scripts []*script, play func(*testing.T, *script, int, line)) {
	require.NotEmpty(t, scripts)
	for _, s := range scripts {
		require.NotEmpty(t, s.covers, "no version to play %q in", s.title)
		rows := s.rows
		if rows == nil {
			rows = []line{{}}
		}
		for _, version := range slices.Sorted(maps.Keys(s.covers)) {
			for _, row := range rows {
				t.Run(s.title+"/"+version, func(t *testing.T) { play(t, s, versions[version], row) })
			}
		}
	}
}

// A player plays one script to a server of its own.
type player struct {
	t       *testing.T
	version int
	dial    func() net.Conn
	exact   bool               // it is under synctest, so can tell when the server has finished
	clients map[string]*client // the open ones
	chosen  map[string]string  // what capital letters stand for
}

func newPlayer(t *testing.T, version int, dial func() net.Conn, exact bool) *player {
	return &player{t, version, dial, exact, map[string]*client{}, map[string]string{}}
}

func (p *player) play(s *script, row line) {
	var at line
	defer func() {
		if p.t.Failed() {
			p.t.Logf("at %s: %s | %s", at.where, at.text, row.text)
		}
	}()
	for _, at = range s.steps {
		words := strings.Fields(expand(at.text, row, p.version))
		if len(words) > 0 {
			p.step(words[0], words[1], strings.Join(words[2:], " "))
		}
	}
	at.text += " (the end)"
	p.quiet()
}

func (p *player) step(name, verb, rest string) {
	switch name {
	case "wait":
		p.quiet()
		time.Sleep(must(time.ParseDuration(verb)))
	case "after":
		p.quiet()
		time.Sleep(must(time.ParseDuration(verb)) - time.Nanosecond)
		p.quiet()
		time.Sleep(lateness)
	default:
		if !p.observe(name, verb, rest) {
			p.quiet()
			p.act(name, verb, rest)
		}
	}
}

// act plays a step that begins with the client.
func (p *player) act(name, verb, rest string) {
	if p.clients[name] == nil && (verb == "subscribes" || verb == "publishes") {
		p.act(name, "connects", "")
	}
	switch verb {
	case ">":
		p.send(name, rest)
	case "connects":
		p.send(name, "CONNECT "+rest)
		p.expect(name, "CONNACK 00")
	case "resumes":
		p.send(name, "CONNECT keep "+rest)
		p.expect(name, "CONNACK 00 present")
	case "subscribes":
		p.send(name, "SUBSCRIBE "+rest)
		p.expect(name, fmt.Sprintf("SUBACK %02x id=1", parsePacket("SUBSCRIBE "+rest).number("qos")))
	case "publishes":
		p.send(name, "PUBLISH "+rest)
		switch parsePacket("PUBLISH " + rest).number("qos") {
		case 1:
			p.expect(name, "PUBACK id=1")
		case 2:
			p.expect(name, "PUBREC id=1")
			p.send(name, "PUBREL id=1")
			p.expect(name, "PUBCOMP id=1")
		}
	case "pings":
		p.send(name, "PINGREQ")
		p.expect(name, "PINGRESP")
	case "leaves":
		p.send(name, "DISCONNECT "+rest)
		p.expect(name, hangUp)
	case "drops":
		require.NoError(p.t, p.clients[name].conn.Close())
		delete(p.clients, name)
	case "texts":
		c := p.clients[name]
		_ = c.conn.(*mqtttest.Websocket).Frames.WriteMessage(websocket.TextMessage, encode(parsePacket(rest), c.version))
	default:
		require.FailNow(p.t, "unknown step")
	}
}

// observe plays a step that begins with the server, and reports whether it is one.
func (p *player) observe(name, verb, rest string) bool {
	switch verb {
	case "<":
		p.expect(name, rest)
	case "gets":
		got := p.expect(name, "PUBLISH "+rest)
		switch c := p.clients[name]; got.number("qos") {
		case 1:
			c.send(got.reply("PUBACK"))
		case 2:
			c.send(got.reply("PUBREC"))
			p.expect(name, "PUBREL id="+got.opts.Get("id"))
			c.send(got.reply("PUBCOMP"))
		}
	case "refused":
		p.lastWords(name, "CONNACK", rest)
	case "ended":
		if p.clients[name].version != v5 {
			rest = "-"
		}
		p.lastWords(name, "DISCONNECT", rest)
	case "closed":
		p.expect(name, hangUp)
	default:
		return false
	}
	return true
}

// lastWords expects a packet with one of the codes, and then the end. The code -
// allows the end to come alone.
func (p *player) lastWords(name, kind, codes string) {
	got, code := p.next(name), "-"
	if got.kind != hangUp {
		require.Equal(p.t, kind, got.kind, "%v", got)
		require.False(p.t, got.opts.Has("present"), "%v", got)
		code = strings.Join(got.args, "")
		p.expect(name, hangUp)
	}
	require.Contains(p.t, strings.Fields(codes), code)
}

func (p *player) send(name, text string) {
	pk := parsePacket(text)
	if p.clients[name] == nil {
		p.clients[name] = newClient(p.t, p.dial(), cmp.Or(pk.number("level"), p.version))
	}
	if !slices.Contains(kinds, pk.kind) {
		p.clients[name].write(encodeHex(text))
		return
	}
	if !pk.opts.Has("client") {
		pk.opts.Set("client", strings.TrimRight(name, "0123456789"))
	}
	for _, values := range pk.opts {
		values[0] = cmp.Or(p.chosen[values[0]], values[0])
	}
	p.clients[name].send(pk)
}

func (p *player) expect(name, text string) packet {
	version := p.clients[name].version
	want, got := parsePacket(text), p.next(name)
	if got.opts.Has("id") && !want.opts.Has("id") {
		want.opts.Set("id", "*")
	}
	for name := range want.opts {
		switch value := want.opts.Get(name); {
		case !got.opts.Has(name):
		case value == "*":
			want.opts[name] = got.opts[name]
		case len(value) == 1 && unicode.IsUpper(rune(value[0])):
			p.chosen[value] = cmp.Or(p.chosen[value], got.opts.Get(name))
			want.opts.Set(name, p.chosen[value])
		}
	}
	for _, prop := range properties {
		switch value := want.opts.Get(prop.name); {
		case version != v5, value == "-":
			want.opts.Del(prop.name)
		case value == "" && got.kind == "CONNACK":
			got.opts.Del(prop.name)
		}
	}
	require.Equal(p.t, want.String(), got.String())
	return got
}

// next returns a packet that must have come by now.
func (p *player) next(name string) packet {
	c := p.clients[name]
	if p.exact {
		synctest.Wait()
		require.NotZero(p.t, len(c.inbox), "%s was sent nothing", name)
	}
	got := c.next()
	if got.kind == hangUp {
		delete(p.clients, name)
	}
	return got
}

// quiet fails if the server has done anything that the script has not expected.
func (p *player) quiet() {
	if p.exact {
		synctest.Wait()
	}
	for name, c := range p.clients {
		if len(c.inbox) > 0 {
			require.FailNow(p.t, "unexpected", "%s < %v", name, c.next())
		}
	}
}
