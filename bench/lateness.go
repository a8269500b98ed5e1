//go:build linux

package main

import (
	"path/filepath"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// fallSilent has the clients ping for the last time, spread over the second from
// start. It returns their deadlines, and how long after its own each saw its
// connection close.
func fallSilent(clients []*mqtttest.Client, start time.Time, timeout time.Duration) (due []time.Time, late []time.Duration) {
	due, late = make([]time.Time, len(clients)), make([]time.Duration, len(clients))
	var all sync.WaitGroup
	for i, c := range clients {
		all.Go(func() {
			time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(len(clients)))))
			due[i] = time.Now().Add(timeout)
			must(c.Ping())
			get(c.Rest(timeout + 2*stall))
			late[i] = time.Since(due[i])
		})
	}
	all.Wait()
	return due, late
}

func noteLateness(late []time.Duration) {
	note("Earliest timeout, ms", ms(percentile(late, 0)))
	note("Lateness p50, ms", ms(percentile(late, 50)))
	note("Lateness p99, ms", ms(percentile(late, 99)))
	note("Latest timeout, ms", ms(percentile(late, 100)))
}

// noteRecorded notes the part of the lateness that passed before serve made its record.
// The rest is in closing the socket, and in this process, which shares the cores.
func (p *process) noteRecorded() {
	time.Sleep(settle)
	audit := get(sqlite.OpenReadOnly(filepath.Join(p.dir, "keepwatch.db")))
	defer audit.Close()
	var late []time.Duration
	for timeout, err := range audit.Timeouts(background, storage.TimeoutQuery{}) {
		must(err)
		late = append(late, timeout.Silence-timeout.Limit)
	}
	note("Lateness by the audit p99, ms", ms(percentile(late, 99)))
}

// pingThrough times the pings of a live client for the second from start.
func pingThrough(c *mqtttest.Client, start time.Time) (took []time.Duration) {
	for time.Sleep(time.Until(start)); time.Since(start) < time.Second; time.Sleep(2 * time.Millisecond) {
		sent := time.Now()
		must(c.Ping())
		took = append(took, time.Since(sent))
	}
	return took
}

// The fleets that fall silent have a keepalive long enough to connect in.
const (
	shortKeepalive = 4
	shortTimeout   = shortKeepalive * 1500 * time.Millisecond
)

func lateness(contender string) {
	p := start(contender, setup{})
	defer p.stop()
	live := p.connect(shape{n: scaled(fleetSize / 3), prefix: "live-"})[0]
	silent := p.connect(shape{n: scaled(fleetSize * 2 / 3), keepalive: shortKeepalive})
	start := time.Now().Add(500 * time.Millisecond)
	pings := make(chan []time.Duration)
	go func() { pings <- pingThrough(live, start.Add(shortTimeout)) }()
	_, late := fallSilent(silent, start, shortTimeout)
	noteLateness(late)
	note("Another's ping meanwhile, p99, ms", ms(percentile(<-pings, 99)))
	if contender == serve {
		p.noteRecorded()
	}
}
