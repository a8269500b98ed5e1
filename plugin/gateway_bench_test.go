package plugin

import (
	"fmt"
	"net"
	"runtime"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin/internal/presence"
	"github.com/keepwatch/keepwatch/storage"
)

// A relayBench is a broker whose clients publish for 1,000 Zigbee devices each.
type relayBench struct {
	*Hook
	dial     func() net.Conn
	messages []packets.Packet
}

func newRelayBench(b *testing.B) relayBench {
	server, hook, access := mqtt.New(&mqtt.Options{Logger: quiet}), new(Hook), new(neighbour)
	require.NoError(b, server.AddHook(access, nil))
	require.NoError(b, server.AddHook(hook, &Options{Server: server, Presence: &Presence{ACL: access}, Rules: []Rule{
		{ClientID: "gateway*", Children: "zigbee/+", PublishEvery: time.Hour},
		{ClientID: "device", Topic: "zigbee/+", PublishEvery: time.Hour},
	}}))
	_, dial, err := listenWithKeepwatch(server, nil, b.TempDir)
	require.NoError(b, err)
	require.NoError(b, server.Serve())
	b.Cleanup(func() { _, _ = hook.Stop(), server.Close() })
	messages := make([]packets.Packet, 1000)
	for i := range messages {
		messages[i] = message(fmt.Sprintf("zigbee/0x%016x", i), "{}", 0)
	}
	return relayBench{hook, dial, messages}
}

func (r relayBench) connect(b *testing.B, id string) *mqtt.Client {
	c, err := mqtttest.Connect(r.dial(), hello{ID: id})
	require.NoError(b, err)
	require.NoError(b, c.Ping())
	cl, _ := r.opts.Server.Clients.Get(id)
	return cl
}

// BenchmarkChildMemory is the heap that each of 100,000 children takes.
func BenchmarkChildMemory(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for b.Loop() {
		r := newRelayBench(b)
		gateways := make([]*mqtt.Client, 100)
		for i := range gateways {
			gateways[i] = r.connect(b, fmt.Sprintf("gateway-%03d", i))
		}
		before, children := heap(), len(gateways)*len(r.messages)
		for _, cl := range gateways {
			for _, pk := range r.messages {
				_, _ = r.OnPublish(cl, pk)
			}
		}
		b.ReportMetric((heap()-before)/float64(children), "B/child")
		require.Len(b, r.Devices(), len(gateways)+children)
	}
}

// BenchmarkChildPublish is the hook's part of a publish, from a gateway and from a
// device that has no children.
func BenchmarkChildPublish(b *testing.B) {
	r := newRelayBench(b)
	for _, id := range []string{"gateway", "device"} {
		cl := r.connect(b, id)
		for _, pk := range r.messages {
			_, _ = r.OnPublish(cl, pk)
		}
		b.Run(id, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				_, _ = r.OnPublish(cl, r.messages[i%len(r.messages)])
			}
		})
	}
}

// BenchmarkGatewayLeaves is how long the end of a gateway with 10,000 children can keep
// a timeout from the mutex, and how long all its children take to follow.
func BenchmarkGatewayLeaves(b *testing.B) {
	r := newRelayBench(b)
	var longest, all time.Duration
	for b.Loop() {
		cl := r.connect(b, "gateway")
		for i := range presence.MaxChildren {
			_, _ = r.OnPublish(cl, message(fmt.Sprint("zigbee/", i), "{}", 0))
		}
		began := time.Now()
		require.NoError(b, r.Kick("gateway"))
		wait := time.Since(began)
		for range time.Tick(time.Millisecond) {
			asked := time.Now()
			online := r.Stats().Devices[storage.Online]
			wait = max(wait, time.Since(asked))
			if online == 0 {
				break
			}
		}
		longest, all = longest+wait, all+time.Since(began)
	}
	b.ReportMetric(longest.Seconds()*1e3/float64(b.N), "ms-longest-wait")
	b.ReportMetric(all.Seconds()*1e3/float64(b.N), "ms-all-offline")
}
