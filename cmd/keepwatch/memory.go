package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Nearly all of a broker's memory is live: the stacks and queues of its devices.
// Go would let garbage grow as large again, and after a burst would keep that,
// and a doubled stack for every device that published, for minutes.

const (
	// Garbage may grow to garbagePercent of what is live, or to minGarbage bytes.
	garbagePercent = 33
	minGarbage     = 16 << 20
	// While devices pour in, what is allocated stays live, and collecting is futile.
	// And each collection halves the stacks that the next publish doubles, so traffic
	// that lasts for longer than a burst gets as much room.
	roomyPercent = 200
	burstSeconds = 10

	// quietAllocation, in bytes a second, is below what a burst allocates.
	quietAllocation = 8 << 20
	quietSeconds    = 2
	// Each second earns allowance towards the time that returning memory takes,
	// up to maxSaved.
	allowance = 10 * time.Millisecond
	maxSaved  = 2 * time.Second
)

type memory struct{ allocated, live, held, goroutines uint64 }

func readMemory() memory {
	samples := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"},
		{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"},
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
		{Name: "/sched/goroutines:goroutines"},
	}
	metrics.Read(samples)
	at := func(i int) uint64 { return samples[i].Value.Uint64() }
	return memory{allocated: at(0), live: at(1) + at(2), held: at(3) - at(4), goroutines: at(5)}
}

// gcPercent takes the seconds for which the broker has been busy.
func gcPercent(before, now memory, busy int) uint64 {
	least := uint64(garbagePercent)
	if now.goroutines > before.goroutines*11/10 || busy > burstSeconds {
		least = roomyPercent
	}
	return max(least, 100*minGarbage/max(now.live, minGarbage/4))
}

// tendMemory paces the collector, unless GOGC does, and gives back what a burst
// has left once it is over, until ctx ends.
func tendMemory(ctx context.Context) {
	_, paced := os.LookupEnv("GOGC")
	before := readMemory()
	needed, percent := before.held, uint64(0)
	for saved, quiet, busy := maxSaved, 0, 0; ; saved = min(saved+allowance, maxSaved) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		now := readMemory()
		if quiet++; now.allocated-before.allocated > quietAllocation {
			quiet, busy = 0, busy+1
		} else if quiet >= quietSeconds {
			busy = 0
		}
		if want := gcPercent(before, now, busy); want != percent && !paced {
			percent = want
			debug.SetGCPercent(int(percent))
		}
		before, needed = now, min(needed, now.held)
		if quiet >= quietSeconds && saved > 0 && now.held > needed+max(needed/5, 2*minGarbage) {
			start := time.Now()
			runtime.GC() // shrinks the stacks; the next one frees what they were in
			debug.FreeOSMemory()
			needed, saved = readMemory().held, saved-time.Since(start)
		}
	}
}
