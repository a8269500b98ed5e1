package listener

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// A device is a correct MQTT client with a persistent session, whose network loses
// whatever is on its way when a connection ends. It publishes numbers to a topic of
// its own, and subscribes to everyone's.
type device struct {
	t       *testing.T
	hello   hello
	conn    *client
	inbox   chan packets.Packet
	qos     byte // of its messages
	takes   byte // the QoS of its subscription
	lastID  uint16
	count   int
	unacked []packets.Packet // PUBLISH and PUBREL, in the order of resending

	unreleased map[uint16]bool
	inflight   map[uint16]bool  // sent to this connection and not finished
	got        map[string][]int // by topic
}

func (d *device) send(pk packets.Packet) { require.NoError(d.t, d.conn.Send(pk)) }

func (d *device) connect(b *bubble) {
	conn := b.connect(d.hello)
	inbox := make(chan packets.Packet, 1<<12)
	go func() {
		for pk, err := conn.NextWithin(time.Hour); err == nil; pk, err = conn.NextWithin(time.Hour) {
			inbox <- pk
		}
	}()
	require.Equal(d.t, d.conn != nil, conn.Connack.SessionPresent)
	d.conn, d.inbox, d.inflight = conn, inbox, map[uint16]bool{}
	for _, pk := range d.unacked {
		pk.FixedHeader.Dup = pk.FixedHeader.Type == packets.Publish
		d.send(pk)
	}
}

func (d *device) publish() {
	pk := mqtttest.Message("t/"+d.hello.ID, strconv.Itoa(d.count), d.qos)
	d.count++
	d.lastID++
	pk.PacketID = d.lastID // in the same range as the broker's
	d.unacked = append(d.unacked, pk)
	d.send(pk)
}

func (d *device) forget(id uint16) {
	i := slices.IndexFunc(d.unacked, func(pk packets.Packet) bool { return pk.PacketID == id })
	require.GreaterOrEqual(d.t, i, 0, "an acknowledgement that was not asked for")
	d.unacked = slices.Delete(d.unacked, i, i+1)
}

// step handles a packet, and reports whether there was one.
func (d *device) step() bool {
	if len(d.inbox) == 0 {
		return false
	}
	pk := <-d.inbox
	switch id := pk.PacketID; pk.FixedHeader.Type {
	case packets.Publish:
		d.take(pk)
	case packets.Pubrel:
		delete(d.unreleased, id)
		delete(d.inflight, id)
		d.send(mqtttest.Ack(packets.Pubcomp, id))
	case packets.Pubrec:
		require.Zero(d.t, pk.ReasonCode)
		d.forget(id)
		d.unacked = append(d.unacked, mqtttest.Ack(packets.Pubrel, id))
		d.send(mqtttest.Ack(packets.Pubrel, id))
	case packets.Puback, packets.Pubcomp:
		d.forget(id)
	}
	return true
}

func (d *device) take(pk packets.Packet) {
	id := pk.PacketID
	require.False(d.t, d.inflight[id], "packet id %d is in use", id)
	if !d.unreleased[id] || pk.FixedHeader.Qos < 2 {
		n, err := strconv.Atoi(string(pk.Payload))
		require.NoError(d.t, err)
		d.got[pk.TopicName] = append(d.got[pk.TopicName], n)
	}
	if pk.FixedHeader.Qos == 1 {
		d.send(mqtttest.Ack(packets.Puback, id))
		return
	}
	d.unreleased[id], d.inflight[id] = true, true
	if window := int(d.hello.Properties.ReceiveMaximum); window > 0 && d.hello.Version == 5 {
		require.LessOrEqual(d.t, len(d.inflight), window)
	}
	d.send(mqtttest.Ack(packets.Pubrec, id))
}

// requireAll checks that every message of from has come, first in the order of
// publishing, and only once if it was at QoS 2 all the way.
func (d *device) requireAll(from *device) {
	got, next := d.got["t/"+from.hello.ID], 0
	for _, n := range got {
		require.LessOrEqual(d.t, n, next, "%s from %s: out of order in %v", d.hello.ID, from.hello.ID, got)
		next = max(next, n+1)
	}
	require.Equal(d.t, from.count, next)
	if min(d.takes, from.qos) == 2 {
		require.Len(d.t, got, from.count)
	}
}

// Half of the seeds keep the state on a disk that lags, and crash the broker.
func TestDeliveryAgainstAModel(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			b := &bubble{limits: Limits{MaxPendingWrites: 8}}
			if seed%2 == 1 {
				b.disk = new(disk)
			}
			b.run(t, func(t *testing.T, b *bubble) { playModel(t, b, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func playModel(t *testing.T, b *bubble, random *rand.Rand) {
	var all []*device
	for n := range 3 {
		d := &device{
			t: t, qos: 1 + byte(random.IntN(2)), takes: 1 + byte(random.IntN(2)),
			unreleased: map[uint16]bool{}, got: map[string][]int{},
			hello: hello{ID: fmt.Sprint("d", n), Version: 4 + byte(random.IntN(2)), Resume: true, Properties: packets.Properties{
				SessionExpiryInterval: 3600, SessionExpiryIntervalFlag: true, ReceiveMaximum: uint16(random.IntN(5)),
			}},
		}
		d.connect(b)
		d.send(mqtttest.Subscription("t/+", d.takes))
		b.commit()
		all = append(all, d)
	}
	for range 300 {
		switch d, dice := all[random.IntN(len(all))], random.IntN(100); {
		case dice < 25 && len(d.unacked) < 20:
			d.publish()
		case dice < 90:
			for range random.IntN(6) {
				d.step()
			}
		case dice < 93:
			d.connect(b) // a takeover
		case dice < 96:
			d.conn.Close()
			d.connect(b)
		case dice < 98 && b.disk != nil:
			b.crash()
			for _, d := range all {
				d.connect(b)
			}
		default:
			time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
		}
		if b.disk != nil && random.IntN(2) == 0 {
			b.disk.step()
		}
		if random.IntN(2) == 0 { // or else the broker races with the next step
			synctest.Wait()
		}
	}
	for quiet := 0; quiet < 3; quiet++ {
		time.Sleep(2 * time.Second)
		b.commit()
		for _, d := range all {
			for d.step() {
				quiet = 0
			}
		}
	}
	for _, d := range all {
		require.Empty(t, d.unacked)
		require.Empty(t, slices.Collect(maps.Keys(d.unreleased)))
		for _, from := range all {
			d.requireAll(from)
		}
	}
	require.Zero(t, atomic.LoadInt64(&b.server.Info.Inflight))
	require.Zero(t, b.dropped())
	if b.disk != nil {
		require.Empty(t, b.disk.messages)
		require.Empty(t, b.disk.deliveries)
		require.Empty(t, b.disk.receipts)
	}
}
