package bench

import (
	"container/list"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zeromicro/go-zero/core/collection"

	"github.com/keepwatch/keepwatch/keepalive"
)

const timeout = 90 * time.Second

// A detector starts n timeouts, and returns how to reset one.
type detector struct {
	name  string
	start func(b *testing.B, n int) (touch func(i int))
}

var detectors = []detector{
	{"keepalive.Wheel", func(b *testing.B, n int) func(int) {
		wheel := keepalive.NewWheel(keepalive.Options[int]{})
		b.Cleanup(wheel.Close)
		entries := make([]*keepalive.Entry[int], n)
		for i := range entries {
			entries[i] = wheel.Watch(i, timeout)
		}
		return func(i int) { entries[i].Touch() }
	}},
	{"time.Timer", func(b *testing.B, n int) func(int) {
		timers := make([]*time.Timer, n)
		for i := range timers {
			timers[i] = time.AfterFunc(timeout, func() {})
		}
		b.Cleanup(func() {
			for _, t := range timers {
				t.Stop()
			}
		})
		return func(i int) { timers[i].Reset(timeout) }
	}},
	{"locked-list", func(_ *testing.B, n int) func(int) {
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
		}
	}},
	{"go-zero", func(b *testing.B, n int) func(int) {
		wheel, err := collection.NewTimingWheel(time.Second, 300, func(_, _ any) {})
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(wheel.Stop)
		for i := range n {
			_ = wheel.SetTimer(i, nil, timeout)
		}
		return func(i int) { _ = wheel.MoveTimer(i, timeout) }
	}},
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	return float64(mem.HeapAlloc)
}

// BenchmarkTouch resets timeouts in random order, from every processor.
func BenchmarkTouch(b *testing.B) {
	for _, n := range []int{10_000, 1_000_000} {
		for _, d := range detectors {
			b.Run(fmt.Sprintf("n=%d/%s", n, d.name), func(b *testing.B) {
				order := rand.New(rand.NewPCG(1, 2)).Perm(n)
				touch := d.start(b, n)
				runtime.GC()
				b.ResetTimer()
				b.RunParallel(func(pb *testing.PB) {
					for i := rand.IntN(n); pb.Next(); i++ {
						if i == n {
							i = 0
						}
						touch(order[i])
					}
				})
			})
		}
	}
}

// BenchmarkEntrySize includes the 8 bytes of the caller's pointer to an entry.
func BenchmarkEntrySize(b *testing.B) {
	const n = 1_000_000
	var kept []func(int) // so that none is collected while the next is measured
	for _, d := range detectors {
		before := liveHeap()
		kept = append(kept, d.start(b, n))
		size := (liveHeap() - before) / n
		b.Run(d.name, func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(size, "B/entry")
		})
	}
	runtime.KeepAlive(kept)
}

// BenchmarkQuietTouch is a touch on a wheel too quiet to share its stamps. Its
// goroutine is stopped, so that it cannot notice the benchmark's own rate.
func BenchmarkQuietTouch(b *testing.B) {
	wheel := keepalive.NewWheel(keepalive.Options[int]{})
	entry := wheel.Watch(0, timeout)
	wheel.Close()
	for b.Loop() {
		entry.Touch()
	}
}

// BenchmarkMassExpiry lets many entries expire in the same millisecond. It
// reports how late that makes a deadline a millisecond after theirs.
func BenchmarkMassExpiry(b *testing.B) {
	for _, n := range []int{100_000, 1_000_000, 10_000_000} {
		b.Run(fmt.Sprint("n=", n), func(b *testing.B) {
			var lateness []time.Duration
			for b.Loop() {
				var expired atomic.Int64
				done := make(chan struct{})
				wheel := keepalive.NewWheel(keepalive.Options[int]{OnExpire: func(batch []keepalive.Expiry[int]) {
					for _, x := range batch {
						if x.Value == n {
							lateness = append(lateness, x.Silence-x.Timeout)
						}
					}
					if expired.Add(int64(len(batch))) > int64(n) {
						close(done)
					}
				}})
				due := time.Now().Add(100*time.Millisecond + time.Duration(n)*500*time.Nanosecond)
				for i := range n {
					wheel.Watch(i, time.Until(due))
				}
				wheel.Watch(n, time.Until(due)+time.Millisecond)
				<-done
				wheel.Close()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ms(slices.Max(lateness)), "ms-late")
		})
	}
}

func ms(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
