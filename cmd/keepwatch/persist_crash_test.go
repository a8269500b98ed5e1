//go:build unix

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// A counter publishes 0, 1, 2… to a topic that is its QoS, and keeps its side of
// the session across connections, as a client library would.
type counter struct {
	qos     byte
	next    int
	pending []packets.Packet // each a PUBLISH or a PUBREL, in order
}

// run sends up to limit, and returns when all is acknowledged or the connection ends.
func (p *counter) run(c *mqtttest.Client, limit int, acknowledged func()) error {
	const window = 8
	for i := range p.pending {
		p.pending[i].FixedHeader.Dup = p.pending[i].FixedHeader.Type == packets.Publish
	}
	err := c.Send(p.pending...)
	for err == nil {
		if len(p.pending) < window && p.next < limit {
			pk := mqtttest.Message(fmt.Sprint(p.qos), fmt.Sprint(p.next), p.qos)
			pk.PacketID = uint16(p.next%(4*window) + 1) // soon used again, which shows a stale receipt
			p.next, p.pending = p.next+1, append(p.pending, pk)
			err = c.Send(pk)
			continue
		}
		if len(p.pending) == 0 {
			break
		}
		var ack packets.Packet
		ack, err = c.Next()
		if err != nil {
			break
		}
		i := slices.IndexFunc(p.pending, func(pk packets.Packet) bool { return pk.PacketID == ack.PacketID })
		if ack.FixedHeader.Type == packets.Pubrec {
			p.pending[i] = mqtttest.Ack(packets.Pubrel, ack.PacketID)
			err = c.Send(p.pending[i])
		} else {
			p.pending = slices.Delete(p.pending, i, i+1)
			acknowledged()
		}
	}
	return err
}

// A tally receives what counters send.
type tally struct {
	got        [3][]int // by QoS
	unreleased map[uint16]bool
}

// run returns at a message to the topic "end", or when the connection ends.
func (r *tally) run(c *mqtttest.Client) error {
	for {
		pk, err := c.Next()
		if err != nil || pk.TopicName == "end" {
			return err
		}
		qos, answer := pk.FixedHeader.Qos, packets.Puback
		switch n, _ := strconv.Atoi(string(pk.Payload)); {
		case pk.FixedHeader.Type == packets.Pubrel:
			delete(r.unreleased, pk.PacketID)
			answer = packets.Pubcomp
		case qos == 2:
			if !r.unreleased[pk.PacketID] {
				r.got[qos] = append(r.got[qos], n)
			}
			r.unreleased[pk.PacketID], answer = true, packets.Pubrec
		default:
			r.got[qos] = append(r.got[qos], n)
		}
		if err := c.Send(mqtttest.Ack(answer, pk.PacketID)); err != nil {
			return err
		}
	}
}

// inOrder fails unless got counts up to total. With repeats, it may step back.
func inOrder(t *testing.T, got []int, total int, repeats bool) {
	t.Helper()
	next := 0
	for i, n := range got {
		if n == next {
			next++
		} else if n > next || !repeats {
			t.Fatalf("got %d where %d was due: %v", n, next, got[max(0, i-10):min(len(got), i+10)])
		}
	}
	assert.Equal(t, total, next)
}

func TestFiftyKillsLoseNothingThatWasAcknowledged(t *testing.T) {
	t.Parallel()
	site := newSite(t, persistentConfig)
	s := site.start()
	readers := map[string]*tally{"online": {unreleased: map[uint16]bool{}}, "seldom": {unreleased: map[uint16]bool{}}}
	for id := range readers {
		c := s.join(t, persistent(id, 5, 3600))
		require.NoError(t, c.Subscribe("+", 2))
		leave(t, c)
	}
	counters := []*counter{{qos: 1}, {qos: 2}}
	join := func(p *counter) *mqtttest.Client { return s.join(t, persistent(fmt.Sprint("counter", p.qos), 4, 0)) }

	random := rand.New(rand.NewPCG(1, 2))
	for round := range 50 {
		var clients sync.WaitGroup
		for id, r := range readers {
			if id == "online" || round%5 == 4 {
				c := s.join(t, persistent(id, 5, 3600))
				require.True(t, c.Connack.SessionPresent)
				clients.Go(func() { _ = r.run(c) })
			}
		}
		// Each round ends in mid-stream, some acknowledgements of one QoS in.
		connections, left := []*mqtttest.Client{join(counters[0]), join(counters[1])}, 1+random.IntN(40)
		for i, p := range counters {
			clients.Go(func() {
				_ = p.run(connections[i], p.next+80, func() {
					if i == round%2 {
						left--
						if left == 0 {
							_ = s.cmd.Process.Kill()
						}
					}
				})
			})
		}
		clients.Wait()
		require.LessOrEqual(t, left, 0, "the broker stopped acknowledging: %s", &s.stderr)
		_ = s.cmd.Wait()
		s = site.start()
	}

	for _, p := range counters {
		require.NoError(t, p.run(join(p), p.next, func() {}))
	}
	deliver(t, s, mqtttest.Message("end", "", 1))
	for id, r := range readers {
		require.NoError(t, r.run(s.join(t, persistent(id, 5, 3600))))
		inOrder(t, r.got[1], counters[0].next, true)
		inOrder(t, r.got[2], counters[1].next, false)
	}
	t.Logf("%d messages at QoS 1 and %d at QoS 2", counters[0].next, counters[1].next)
}
