package simdevice

import (
	"context"
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// What a broker should expect of the gateway. Its children publish every [PublishEvery].
const (
	GatewayID       = "zigbee"
	GatewayChildren = "zigbee/+"
)

// RunGateway keeps a gateway with four children at the broker at addr until ctx ends.
// Its freezer soon falls silent for a while, and later the gateway itself does.
func RunGateway(ctx context.Context, addr string) {
	const every = 3 * time.Minute
	start := time.Now()
	freezerDead := spell{from: 5 * time.Second, lasts: time.Minute, every: every}
	cutOff := spell{from: 2 * time.Minute, lasts: 30 * time.Second, every: every}

	var gateway *Device
	for beats := time.Tick(beat); ; {
		now := time.Since(start)
		if gateway == nil && !cutOff.covers(now) { // if this fails, it tries again at the next beat
			gateway, _ = Connect(ctx, addr, Options{ID: GatewayID, Protocol: storage.MQTT5, Keepalive: fleetKeepalive})
		}
		var lost <-chan struct{}
		if gateway != nil {
			lost = gateway.Done()
			gateway.relay(cutOff.covers(now), freezerDead.covers(now))
		}
		select {
		case <-ctx.Done():
			return
		case <-lost:
			gateway = nil
		case <-beats:
		}
	}
}

// relay is one beat of the gateway. A failure ends its connection.
func (d *Device) relay(cutOff, freezerDead bool) {
	if cutOff {
		d.FallSilent()
		return
	}
	for _, child := range []string{"freezer", "fridge", "hall-lamp", "window"} {
		if child != "freezer" || !freezerDead {
			_ = d.Publish("zigbee/"+child, `{"linkquality":120}`)
		}
	}
}
