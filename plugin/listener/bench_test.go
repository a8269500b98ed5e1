package listener

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
)

const (
	stormEnv  = "LISTENER_TEST_STORM"
	stormSize = 15_000
)

// storm is the clients' process. It connects them all at once, one try each,
// prints how many failed, and holds the rest until its input ends.
func storm(url string) {
	time.AfterFunc(2*time.Minute, func() { os.Exit(1) })
	var failed atomic.Int64
	var wg sync.WaitGroup
	clients := make([]*mqtttest.Client, stormSize)
	for i := range clients {
		wg.Go(func() {
			conn, err := mqtttest.Dial(url)
			if err == nil {
				clients[i], err = mqtttest.Connect(conn, mqtttest.Hello{ID: strconv.Itoa(i), Version: 5, Keepalive: 300})
			}
			if err != nil && failed.Add(1) == 1 {
				fmt.Fprintln(os.Stderr, "first failure:", err)
			}
		})
	}
	wg.Wait()
	fmt.Println(failed.Load())
	_, _ = io.Copy(io.Discard, os.Stdin)
	runtime.KeepAlive(clients)
}

func memoryInUse() (heap, stack float64) {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // for what pools hold
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc), float64(m.StackInuse)
}

// BenchmarkStorm needs a limit of 16,000 open files.
func BenchmarkStorm(b *testing.B) {
	for _, scheme := range schemes[:4] {
		b.Run(scheme, func(b *testing.B) {
			for range b.N {
				broker := start(b, setup{watch: &plugin.Options{}})
				heap0, stack0 := memoryInUse()
				clients := exec.Command(os.Args[0])
				clients.Env, clients.Stderr = append(os.Environ(), stormEnv+"="+broker.url(scheme)), os.Stderr
				in, _ := clients.StdinPipe()
				out, _ := clients.StdoutPipe()
				began := time.Now()
				require.NoError(b, clients.Start())
				var failed float64
				_, err := fmt.Fscan(out, &failed)
				require.NoError(b, err)
				b.ReportMetric(time.Since(began).Seconds(), "s/storm")
				b.ReportMetric(failed, "failed")

				heap, stack := memoryInUse()
				b.ReportMetric((heap-heap0)/(stormSize-failed), "heap-B/conn")
				b.ReportMetric((stack-stack0)/(stormSize-failed), "stack-B/conn")
				began = time.Now()
				broker.stop()
				b.ReportMetric(time.Since(began).Seconds(), "s/close")
				in.Close()
				require.NoError(b, clients.Wait())
			}
		})
	}
}
