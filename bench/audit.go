//go:build linux

package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

func (p *process) query(route string) time.Duration {
	start := time.Now()
	resp, err := http.Get("http://" + p.http + "/api/v1/" + route)
	must(err)
	defer resp.Body.Close()
	if body := get(io.ReadAll(resp.Body)); resp.StatusCode != http.StatusOK {
		must(fmt.Errorf("%s: %s", route, body))
	}
	return time.Since(start)
}

// storm puts the worst things that can happen into the same second.
func storm(contender string) {
	p := start(contender, setup{})
	defer p.stop()
	roaming := shape{n: scaled(5003), prefix: "roaming-"}
	p.connect(roaming)
	silent := p.connect(shape{n: scaled(5003), keepalive: shortKeepalive})
	start := time.Now().Add(500 * time.Millisecond)
	due := start.Add(shortTimeout)

	var reconnecting time.Duration
	var queries []time.Duration
	var all sync.WaitGroup
	all.Go(func() {
		time.Sleep(time.Until(due))
		p.reconnect(p.clients[:roaming.n], roaming)
		reconnecting = time.Since(due)
	})
	all.Go(func() {
		for time.Sleep(time.Until(due)); time.Since(due) < 2*time.Second; {
			for _, route := range []string{"status", "devices", "incidents", "timeout-counts"} {
				queries = append(queries, p.query(route))
			}
		}
	})
	_, late := fallSilent(silent, start, shortTimeout)
	all.Wait()
	noteLateness(late)
	note("All have reconnected, ms", ms(reconnecting))
	note("Slowest query, ms", ms(percentile(queries, 100)))
	p.noteRecorded()
}

// disk measures what a fleet that only pings makes the broker write, which is what
// wears an SD card, and what sessions take up.
func disk(contender string) {
	total, s := scaled(3*fleetSize), shape{n: scaled(fleetSize)}
	p := start(contender, setup{})
	defer p.stop()
	clients := p.connect(s)
	written := func(d time.Duration, work func()) float64 {
		before, start := proc(p.cmd.Process.Pid, "io", "write_bytes"), time.Now()
		work()
		time.Sleep(time.Until(start.Add(d)))
		return (proc(p.cmd.Process.Pid, "io", "write_bytes") - before) * time.Hour.Seconds() / d.Seconds() / 1e6
	}
	time.Sleep(time.Second)
	note("Written with nobody heard, MB an hour", written(scaled(10*time.Second), func() {}))
	note("Written with everyone pinging, MB an hour", written(scaled(2*time.Minute), func() {
		pingAll(clients)
		time.Sleep(scaled(time.Minute))
		pingAll(clients)
	}))

	for range total/s.n - 1 {
		each(s.n, func(i int) { must(clients[i].Send(mqtttest.Bare(packets.Disconnect))) })
		p.reconnect(clients, s)
	}
	must(p.cmd.Process.Signal(syscall.SIGTERM))
	must(p.cmd.Wait())
	size := get(os.Stat(filepath.Join(p.dir, "keepwatch.db"))).Size()
	note("On disk per session, B", float64(size)/float64(total/s.n*s.n))
}
