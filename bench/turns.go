//go:build linux

package main

import (
	"bytes"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// turns measures a difference that is smaller than that between two rounds of a
// fleet. The contender and stock mochi both stay up, and take many short turns, so
// that whatever else slows the machine slows both. Unlike a fleet's, this traffic lasts.
func turns(contender string, note noteFunc) {
	const devices, count, burst = 5000, 30, 10
	pair := [2]*process{start(stock, "tcp"), start(contender, "tcp")}
	for _, p := range pair {
		defer p.stop()
		pingAll(p.connect(shape{n: devices}))
	}
	time.Sleep(time.Second) // for the audit to be written
	encode := pair[0].clients[0].Encode
	publishes := append(bytes.Repeat(encode(mqtttest.Message("data", strings.Repeat("x", 64), 0)), burst), encode(pingreq)...)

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
	compare("CPU per publish, times mochi's", 12*time.Second, func(clients []*mqtttest.Client) {
		each(len(clients), func(i int) {
			get(clients[i].Write(publishes))
			get(clients[i].Next())
		})
	})
	note("Resident, times mochi's", pair[1].residentKB()/pair[0].residentKB())
}
