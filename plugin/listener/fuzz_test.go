package listener

import (
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// Whatever two connections with one client id send, the broker does not panic, goes
// on serving, and has nothing left once they have been cleaned up after.
func FuzzConnection(f *testing.F) {
	for version := byte(3); version <= 5; version++ {
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, far) }()
		h := hello{ID: "a", Version: version, Resume: true, Will: "t/w", WillQoS: 1, WillDelay: 5, Properties: packets.Properties{
			SessionExpiryInterval: 9, SessionExpiryIntervalFlag: true, ReceiveMaximum: 2, MaximumPacketSize: 64,
		}}
		c, err := mqtttest.Start(near, h)
		require.NoError(f, err)
		var script []byte
		for _, pk := range []packets.Packet{
			h.Packet(), mqtttest.Subscription("t/#", 2), mqtttest.Subscription("$share/g/t/+", 1),
			retained("t/a", "x", 2), mqtttest.Ack(packets.Pubrec, 1), mqtttest.Message("t/b", "y", 1), mqtttest.Ack(packets.Puback, 2),
			mqtttest.Ack(packets.Pubcomp, 1), mqtttest.Bare(packets.Pingreq), mqtttest.Bare(packets.Disconnect),
		} {
			f.Add(append(script, c.Encode(pk)...), script)
			script = append(slices.Clip(script), c.Encode(pk)...)
		}
		f.Add(append(c.Encode(h.Packet()), "\x82\x06\x00\x01\x00\x00\x01a"...), []byte("GET / HTTP/1.1\r\n\r\n"))
		near.Close()
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		inBubble(t, Limits{MaxQueuedMessages: 4}, func(t *testing.T, b *bubble) {
			var conns []net.Conn
			for _, script := range [][]byte{first, second} {
				conn := b.pipes.Dial()
				conns = append(conns, conn)
				go func() { _, _ = io.Copy(io.Discard, conn) }()
				go func() { _, _ = conn.Write(script) }()
				synctest.Wait()
			}
			for _, conn := range conns {
				conn.Close()
			}
			synctest.Wait()
			require.Zero(t, atomic.LoadInt64(&b.server.Info.ClientsConnected))
			require.NoError(t, b.connect(hello{ID: "a"}).Ping())
			require.NotContains(t, b.log.String(), "a panic while")
			require.GreaterOrEqual(t, atomic.LoadInt64(&b.server.Info.Inflight), int64(0))
		})
	})
}
