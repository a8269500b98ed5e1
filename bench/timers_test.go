//go:build linux

package main

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keepwatch/keepwatch/keepalive"
)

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
