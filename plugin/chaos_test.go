package plugin

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

var chaosSeed = flag.Uint64("chaos.seed", 1, "seed of the chaos test's scripts")

// A life is what one connection does, and the reason it must then end for.
type life struct {
	keepalive uint16
	reason    storage.EndReason
	act       func(b *broker, c *client, id string, random *rand.Rand)
}

func stopReading(b *broker, c *client, id string, _ *rand.Rand) {
	require.NoError(b.t, c.Subscribe(id, 0))
	for range 8 {
		require.NoError(b.t, b.server.Publish(id, make([]byte, 1<<20), false, 0))
	}
}

var lives = []life{
	{2, storage.EndDisconnect, func(b *broker, c *client, _ string, random *rand.Rand) {
		for range random.IntN(10) {
			time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
			require.NoError(b.t, c.Ping())
		}
		require.NoError(b.t, c.Send(bare(packets.Disconnect)))
	}},
	{1, storage.EndTimeout, func(*broker, *client, string, *rand.Rand) {}},
	{1, storage.EndTimeout, func(_ *broker, c *client, _ string, _ *rand.Rand) { _, _ = c.Write([]byte{0x30, 9, 0}) }},
	{60, storage.EndConnectionLost, func(_ *broker, c *client, _ string, _ *rand.Rand) { _ = c.Close() }},
	{60, storage.EndConnectionLost, func(_ *broker, c *client, _ string, _ *rand.Rand) { c.Reset() }},
	{60, storage.EndTakenOver, func(*broker, *client, string, *rand.Rand) {}},
	{60, storage.EndKicked, func(b *broker, _ *client, id string, _ *rand.Rand) { require.NoError(b.t, b.Kick(id)) }},
	{60, storage.EndProtocolError, func(_ *broker, c *client, _ string, _ *rand.Rand) { _, _ = c.Write([]byte{0, 0}) }},
	// Only a few devices get these, which move megabytes.
	{0, storage.EndSlowConsumer, stopReading},
	{2, storage.EndTimeout, stopReading},
	{60, storage.EndTakenOver, stopReading},
}

// TestChaos runs a fleet of scripted devices for a few seconds, or for as long
// as KEEPWATCH_SOAK says, and holds the audit against the scripts.
func TestChaos(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		t.Parallel() // with the other kind alone
		needLinux(t)
		length, err := time.ParseDuration(cmp.Or(os.Getenv("KEEPWATCH_SOAK"), "5s"))
		require.NoError(t, err)

		b := newBroker(t, setup{transport: "tcp tls ws", Options: Options{WriteTimeout: 5 * time.Second}, after: dawdler()})
		wills := b.subscriber("will", 1)
		published := make(chan map[string]int)
		go func() {
			count := map[string]int{}
			for pk, err := wills.Receive(); err == nil && string(pk.Payload) != "no more"; pk, err = wills.Receive() {
				count[string(pk.Payload)]++
			}
			published <- count
		}()

		const devices = 150
		scripts := make([][]storage.EndReason, devices)
		end := time.Now().Add(length)
		var fleet sync.WaitGroup
		for n := range devices {
			fleet.Go(func() {
				id, random := fmt.Sprint("device ", n), rand.New(rand.NewPCG(*chaosSeed, uint64(n)))
				choices := lives[:len(lives)-3]
				if n < 4 {
					choices = lives[len(lives)-3:]
				}
				var previous net.Conn = new(net.TCPConn)
				for last := false; !last; {
					l := choices[random.IntN(len(choices))]
					if last = time.Now().After(end); last {
						l = lives[3]
					}
					c := b.connectOn(dial(t, b.urls[random.IntN(len(b.urls))]),
						hello{ID: id, Version: byte(3 + random.IntN(3)), Keepalive: l.keepalive, Will: "will", WillQoS: 1})
					_ = previous.SetDeadline(time.Now())
					_ = previous.Close()
					previous = c

					if l.keepalive != 1 { // or a busy machine could let it time out first
						require.NoError(t, c.Ping())
					}
					l.act(b, c, id, random)
					scripts[n] = append(scripts[n], l.reason)
					if l.reason == storage.EndTimeout || l.reason == storage.EndSlowConsumer {
						eventually(t, id+" is dropped", func() bool { _, err := b.Session(id); return err != nil })
					}
				}
			})
		}
		fleet.Wait()
		eventually(t, "the fleet has left", func() bool { return b.connected() == 1 })
		require.NoError(t, b.server.Publish("will", []byte("no more"), false, 0))
		gotWills := <-published

		b.requireOneStory()
		sessions, timeouts := b.audited()
		timedOut := map[int64]int{}
		for _, timeout := range timeouts {
			require.GreaterOrEqual(t, timeout.Silence, timeout.Limit)
			timedOut[timeout.SessionID]++
		}
		got, wantWills, wantTimedOut := map[string][]storage.EndReason{}, map[string]int{}, map[int64]int{}
		for _, s := range sessions[1:] {
			got[s.ClientID] = append(got[s.ClientID], s.EndReason)
			if s.EndReason != storage.EndDisconnect {
				wantWills[s.ClientID]++
			}
			if s.EndReason == storage.EndTimeout {
				wantTimedOut[s.ID] = 1
			}
		}
		for n, script := range scripts {
			require.Equal(t, script, got[fmt.Sprint("device ", n)], "device %d", n)
		}
		require.Equal(t, wantTimedOut, timedOut)
		require.Equal(t, wantWills, gotWills)
		t.Logf("%d sessions, %d timeouts", len(sessions), len(timeouts))
	})
}
