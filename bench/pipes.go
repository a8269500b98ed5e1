//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// pipes measures fleets too large for one process's files.
func pipes(contender string, note noteFunc) {
	for _, n := range []int{*devices / 15, *devices, *devices * 10} {
		dir := get(os.MkdirTemp("", "keepwatch-bench"))
		var connect, ping, heap, resident, goroutines, offline float64
		get(fmt.Fscan(bytes.NewReader(get(self("pipes", contender, dir, fmt.Sprint(n)).Output())), &connect, &ping, &heap, &resident, &goroutines, &offline))
		must(os.RemoveAll(dir))
		note(fmt.Sprintf("%d: CPU per connect, µs", n), connect)
		note(fmt.Sprintf("%d: CPU per ping, µs", n), ping)
		note(fmt.Sprintf("%d: live heap per device, B", n), heap)
		note(fmt.Sprintf("%d: resident per device, KB", n), resident)
		note(fmt.Sprintf("%d: goroutines per device", n), goroutines)
		note(fmt.Sprintf("%d: live heap per offline session, B", n), offline)
	}
}

func connectOnPipes(pipes *mqtttest.Pipes, s shape) []*mqtttest.Client {
	clients := make([]*mqtttest.Client, s.n)
	each(s.n, func(i int) { clients[i] = get(mqtttest.Connect(pipes.Dial(), s.hello(i))) })
	return clients
}

// onPipes runs in a child, and prints what pipes reads.
func onPipes(pipes *mqtttest.Pipes, n int) {
	self, per := os.Getpid(), float64(n)
	heap, resident, goroutines := liveHeap(), proc(self, "status", "VmRSS"), runtime.NumGoroutine()
	var clients []*mqtttest.Client
	connect := cpuOf(self, func() { clients = connectOnPipes(pipes, shape{n: n}); time.Sleep(settle) })
	repeats := 300_000 / n
	ping := cpuOf(self, func() {
		for range repeats {
			each(n, func(i int) { must(clients[i].Ping()) })
		}
	})
	debug.FreeOSMemory()
	fmt.Print(us(connect)/per, us(ping)/per/float64(repeats), (liveHeap()-heap)/per,
		(proc(self, "status", "VmRSS")-resident)/per, float64(runtime.NumGoroutine()-goroutines)/per)

	heap = liveHeap()
	each(n, func(i int) { abandon(pipes.Dial(), i).Close() })
	time.Sleep(settle)
	fmt.Println("", (liveHeap()-heap)/per)
	runtime.KeepAlive(clients)
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	return float64(mem.HeapAlloc)
}
