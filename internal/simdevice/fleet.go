package simdevice

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// What a broker should expect of the fleet. Its ids begin with "SITE/", "meter-"
// and "door-", but for a flapper and a clone.
const (
	PublishEvery = 5 * time.Second  // of the meters
	WakeEvery    = 15 * time.Second // of the doors
)

// Sites lists the fleet's sites, whose gateways fail in turn.
func Sites() []string { return []string{"harbour", "depot", "plant"} }

const (
	fleetKeepalive = 4 * time.Second
	beat           = 2 * time.Second // between a device's readings, and between its attempts to connect

	firstFailure = 6 * time.Second
	failEvery    = 100 * time.Second // so that no site drops often enough to be flapping
	failFor      = 30 * time.Second
)

// RunFleet keeps some sixty devices busy at the broker at addr until ctx ends.
// Every kind of trouble shows within half a minute, and then comes and goes.
func RunFleet(ctx context.Context, addr string) {
	start := time.Now()
	var running sync.WaitGroup
	for i, m := range fleet() {
		m.start = start
		if i%2 == 0 {
			m.protocol = storage.MQTT5
		}
		running.Go(func() { m.live(ctx, addr) })
	}
	running.Wait()
}

// IDs lists the client ids of the fleet. That of the clone comes twice.
func IDs() (ids []string) {
	for _, m := range fleet() {
		ids = append(ids, m.id)
	}
	return ids
}

func fleet() (all []member) {
	sites := Sites()
	for s, site := range sites {
		for i := 1; i <= 14; i++ {
			failure := spell{from: firstFailure + time.Duration(s)*failEvery, lasts: failFor, every: time.Duration(len(sites)) * failEvery}
			if i == 7 {
				failure.lasts *= 5 // someone has to go and restart it
			}
			all = append(all, member{id: fmt.Sprintf("%s/sensor-%02d", site, i), cutOff: failure})
		}
	}
	for i := 1; i <= 8; i++ {
		meter, door := member{id: fmt.Sprint("meter-", i)}, member{id: fmt.Sprint("door-", i), stays: beat, sleeps: WakeEvery}
		if i%4 == 0 {
			meter.stuck = spell{from: time.Duration(i) * time.Second, lasts: time.Minute, every: 100 * time.Second}
		}
		if i == 3 {
			door.sleeps *= 6
		}
		all = append(all, meter, door)
	}
	return append(all, member{id: "forklift", stays: beat}, member{id: "kiosk"}, member{id: "kiosk"})
}

// A spell is a stretch of time that recurs. The zero spell never comes.
type spell struct{ from, lasts, every time.Duration }

func (s spell) covers(t time.Duration) bool {
	return s.every != 0 && t >= s.from && (t-s.from)%s.every < s.lasts
}

// A member is a device that reconnects, and its habits.
type member struct {
	id       string
	protocol storage.Protocol
	start    time.Time

	cutOff spell         // when nothing gets through
	stuck  spell         // when it pings, but has no readings
	stays  time.Duration // connected, if not for ever
	sleeps time.Duration // after it has stayed; one that does not sleep loses its connection instead
}

func (m member) live(ctx context.Context, addr string) {
	for pause := rand.N(beat); ; pause = max(m.sleeps, beat) - rand.N(beat/2) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if m.cutOff.covers(time.Since(m.start)) {
			continue
		}
		d, err := Connect(ctx, addr, Options{ID: m.id, Protocol: m.protocol, Keepalive: fleetKeepalive})
		if err == nil { // else it tries again, as a device would
			m.visit(ctx, d)
		}
	}
}

// visit returns when the connection has ended. Each failure here ends it.
func (m member) visit(ctx context.Context, d *Device) {
	for beats, stayed := time.Tick(beat), time.Duration(0); ; stayed += beat {
		switch now := time.Since(m.start); {
		case m.cutOff.covers(now):
			d.FallSilent()
		case m.stays != 0 && stayed >= m.stays && m.sleeps != 0:
			_ = d.Disconnect()
		case m.stays != 0 && stayed >= m.stays:
			d.link.Close()
		case !m.stuck.covers(now):
			_ = d.Publish("readings/"+m.id, fmt.Sprintf("%.1f", 20+rand.NormFloat64()))
		}
		select {
		case <-ctx.Done():
			return
		case <-d.Done():
			return
		case <-beats:
		}
	}
}
