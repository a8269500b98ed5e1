//go:build linux

package main

import (
	"bytes"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// turns measures a difference that is smaller than that between two rounds of a
// fleet. The contender and stock mochi both stay up, and take many short turns, so
// that whatever else slows the machine slows both.
func turns(contender string) {
	const count, burst = 16, 11
	pair := [2]*process{start(stock, setup{}), start(contender, setup{})}
	for _, p := range pair {
		defer p.stop()
		pingAll(p.connect(shape{n: scaled(3109)}))
	}
	time.Sleep(settle)
	encode := pair[0].clients[0].Encode
	publishes := append(bytes.Repeat(encode(mqtttest.Message("data", payload, 0)), burst), encode(pingreq)...)

	compare := func(metric string, warmUp time.Duration, work func([]*mqtttest.Client)) {
		for start := time.Now(); time.Since(start) < warmUp; {
			work(pair[0].clients)
			work(pair[1].clients)
		}
		var spent [2]time.Duration
		for turn := range 2 * count {
			i := (turn + 1) / 2 % 2 // each goes first as often as second
			spent[i] += pair[i].cpu(func() { work(pair[i].clients) })
		}
		note(metric, float64(spent[1])/float64(spent[0]))
	}
	compare("CPU per ping, times mochi's", 0, pingAll)
	compare("CPU per publish, times mochi's", scaled(2*time.Second), func(clients []*mqtttest.Client) {
		each(len(clients), func(i int) {
			get(clients[i].Write(publishes))
			get(clients[i].Expect(packets.Pingresp))
		})
	})
	note("Resident at the peak, times mochi's", pair[1].peakKB()/pair[0].peakKB())
}
