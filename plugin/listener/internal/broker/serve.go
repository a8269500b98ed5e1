package broker

import (
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/link"
)

// Of returns the broker that has been added to a server, or nil.
func Of(server *mqtt.Server) *Broker {
	if own, ok := link.FindHook[*mochi](server); ok {
		return own.broker
	}
	return nil
}

// Serve starts the server. mochi's own Serve also starts sweeps that copy its table
// of clients twice a second. Unless mochi has something to sweep, this does without
// them, and so has no need to list the sessions whose clients are away.
func (b *Broker) Serve() error {
	s := b.server
	restores := b.hooks.Provides(mqtt.StoredClients, mqtt.StoredSubscriptions, mqtt.StoredInflightMessages,
		mqtt.StoredRetainedMessages, mqtt.StoredSysInfo)
	if restores || s.Listeners.Len() > len(b.gate.entrances) || len(s.Options.Listeners)+len(s.Options.Hooks) > 0 {
		return s.Serve()
	}
	b.lean.Store(true)
	b.start()
	s.Listeners.ServeAll(s.EstablishConnection)
	b.publishSys()
	b.background.Go(func() {
		ticker := time.NewTicker(time.Duration(s.Options.SysTopicResendInterval) * time.Second)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				b.publishSys()
			case <-b.quit:
				return
			}
		}
	})
	b.hooks.OnStarted()
	return nil
}

// publishSys publishes the topics under $SYS that mochi would.
func (b *Broker) publishSys() {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	live, now, sessions := b.server.Info, time.Now().Unix(), int64(b.store.Len())
	atomic.StoreInt64(&live.MemoryAlloc, int64(memory.HeapInuse))
	atomic.StoreInt64(&live.Threads, int64(runtime.NumGoroutine()))
	atomic.StoreInt64(&live.Time, now)
	atomic.StoreInt64(&live.Uptime, now-atomic.LoadInt64(&live.Started))
	atomic.StoreInt64(&live.ClientsTotal, sessions)
	atomic.StoreInt64(&live.ClientsDisconnected, max(sessions-atomic.LoadInt64(&live.ClientsConnected), 0))

	info := live.Clone()
	b.publishSysTopic("version", []byte(info.Version))
	for name, value := range map[string]int64{
		"time": info.Time, "uptime": info.Uptime, "started": info.Started,
		"load/bytes/received": info.BytesReceived, "load/bytes/sent": info.BytesSent,
		"clients/connected": info.ClientsConnected, "clients/disconnected": info.ClientsDisconnected,
		"clients/maximum": info.ClientsMaximum, "clients/total": info.ClientsTotal,
		"packets/received": info.PacketsReceived, "packets/sent": info.PacketsSent,
		"messages/received": info.MessagesReceived, "messages/sent": info.MessagesSent,
		"messages/dropped": info.MessagesDropped, "messages/inflight": info.Inflight,
		"retained": info.Retained, "subscriptions": info.Subscriptions,
		"system/memory": info.MemoryAlloc, "system/threads": info.Threads,
	} {
		b.publishSysTopic(name, strconv.AppendInt(nil, value, 10))
	}
	b.hooks.OnSysInfoTick(info)
}

func (b *Broker) publishSysTopic(name string, payload []byte) {
	pk := packets.Packet{
		FixedHeader: packets.FixedHeader{Type: packets.Publish, Retain: true},
		TopicName:   mqtt.SysPrefix + "/broker/" + name, Payload: payload,
	}
	m := b.message(&pk)
	b.keep(m)
	b.mochi.forgetRetained(m.Topic)
	b.route(m, &pk, nil)
	b.mochi.forward(&pk)
}
