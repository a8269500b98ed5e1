//go:build linux

package main

import (
	"container/list"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeromicro/go-zero/core/collection"

	"github.com/keepwatch/keepwatch/keepalive"
)

const timeout = 90 * time.Second

// A detector starts n timeouts, and returns how to reset one.
type detector struct {
	name  string
	start func(n int) (touch func(i int), stop func())
}

var detectors = []detector{
	{"keepalive", func(n int) (func(int), func()) {
		wheel := keepalive.NewWheel(keepalive.Options[int]{})
		entries := make([]*keepalive.Entry[int], n)
		for i := range entries {
			entries[i] = wheel.Watch(i, timeout)
		}
		return func(i int) { entries[i].Touch() }, wheel.Close
	}},
	{"time.Timer", func(n int) (func(int), func()) {
		timers := make([]*time.Timer, n)
		for i := range timers {
			timers[i] = time.AfterFunc(timeout, func() {})
		}
		return func(i int) { timers[i].Reset(timeout) }, func() {
			for _, t := range timers {
				t.Stop()
			}
		}
	}},
	{"locked-list", func(n int) (func(int), func()) {
		var (
			mu    sync.Mutex
			order list.List
			start = time.Now()
		)
		elems := make([]*list.Element, n)
		for i := range elems {
			elems[i] = order.PushBack(new(time.Duration))
		}
		return func(i int) {
			mu.Lock()
			*elems[i].Value.(*time.Duration) = time.Since(start)
			order.MoveToBack(elems[i])
			mu.Unlock()
		}, func() {}
	}},
	{"go-zero", func(n int) (func(int), func()) {
		wheel := get(collection.NewTimingWheel(time.Second, 300, func(_, _ any) {}))
		for i := range n {
			_ = wheel.SetTimer(i, nil, timeout)
		}
		return func(i int) { _ = wheel.MoveTimer(i, timeout) }, wheel.Stop
	}},
}

func detectorNames() (names []string) {
	for _, d := range detectors {
		names = append(names, d.name)
	}
	return names
}

func touch(contender string) {
	d := detectors[slices.Index(detectorNames(), contender)]
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, full := range []int{10_000, 1_000_000, 10_000_000} {
		n := scaled(full)
		order := rand.New(rand.NewPCG(1, 2)).Perm(n)
		time.Sleep(100 * time.Millisecond) // for the last one's goroutine to let go
		before := liveHeap()
		reset, stop := d.start(n)
		size := (liveHeap() - before) / float64(n)
		for cores := 1; cores <= 2; cores++ {
			runtime.GOMAXPROCS(cores)
			note(fmt.Sprintf("N = %d on %d cores, ns", n, cores), timeResets(reset, order, cores))
		}
		if full == 1_000_000 {
			note("Bytes per entry, with the caller's pointer", size)
		}
		stop()
	}
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	return float64(mem.HeapAlloc)
}

// timeResets returns the time per reset when each core makes them for a while.
func timeResets(reset func(int), order []int, cores int) float64 {
	const stride = 1000
	runFor := scaled(300 * time.Millisecond)
	var total atomic.Int64
	var all sync.WaitGroup
	start := time.Now()
	for core := range cores {
		all.Go(func() {
			for at := core * len(order) / 2; time.Since(start) < runFor; at = (at + stride) % len(order) {
				some := order[at:min(at+stride, len(order))]
				for _, i := range some {
					reset(i)
				}
				total.Add(int64(len(some)))
			}
		})
	}
	all.Wait()
	return float64(time.Since(start)) / float64(total.Load())
}
